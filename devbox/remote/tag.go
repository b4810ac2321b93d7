package remote

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"devgate/internal/link/hostbox"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
)

// maxTags bounds the bytes of all of a machine's tags, of which each has about a thousand.
const maxTags = 256 << 20

// Engine implements devbox.Backend.
func (b *Backend) Engine(ctx context.Context) (string, error) {
	folder, err := call(ctx, b, hostbox.OpIdentify, wire.None{})
	return fmt.Sprintf("%.500s on %s", printable.Line(folder), b.address()), err
}

// Tag implements devbox.Backend.
func (b *Backend) Tag(ctx context.Context, workspace, text string) error {
	_, err := call(ctx, b, hostbox.OpTag, hostbox.Tagging{Workspace: workspace, Text: text})
	return err
}

// Tags implements devbox.Backend.
func (b *Backend) Tags(ctx context.Context) (tags map[string]string, err error) {
	link, err := b.link(ctx)
	if err != nil {
		return nil, err
	}
	_, stream, err := hostbox.OpTags.Open(ctx, link, "", wire.None{})
	if err != nil {
		return nil, b.explain(err)
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	err = json.NewDecoder(io.LimitReader(stream, maxTags)).Decode(&tags)
	return tags, b.explain(err)
}
