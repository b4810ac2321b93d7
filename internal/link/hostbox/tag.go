package hostbox

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"devgate/internal/atomicfile"
	"devgate/internal/link/wire"
)

// Tagging is the arguments of Tag.
type Tagging struct{ Workspace, Text string }

func (h Host) tagFile(workspace string) string { return filepath.Join(h.Dir, "tags", workspace) }

// Identify describes the folder, with a random id that tells it from another of its name.
func (h Host) Identify() (string, error) {
	path := filepath.Join(h.Dir, "id")
	if err := os.MkdirAll(h.Dir, 0o700); err != nil {
		return "", err
	}
	if err := atomicfile.WriteIfAbsent(path, strings.NewReader(rand.Text()[:8]), 0o600); err != nil {
		return "", err
	}
	id, err := os.ReadFile(path)
	return fmt.Sprintf("the folder %s (%s)", h.Dir, id), err
}

// Tag keeps a text for as long as a workspace.
func (h Host) Tag(workspace, text string) error {
	if err := os.MkdirAll(h.tagFile(""), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(h.tagFile(workspace), strings.NewReader(text), 0o600)
}

// Tags returns those texts, by workspace.
func (h Host) Tags() (map[string]string, error) {
	_, workspaces, err := h.List()
	tags := map[string]string{}
	for _, workspace := range workspaces {
		if text, readErr := os.ReadFile(h.tagFile(workspace)); readErr == nil {
			tags[workspace] = string(text)
		} else if !errors.Is(readErr, fs.ErrNotExist) {
			return nil, readErr
		}
	}
	return tags, err
}

func (h Host) handleTags(handlers wire.Handlers) {
	OpIdentify.Handle(handlers, func(context.Context, string, wire.None) (string, error) { return h.Identify() })
	OpTag.Handle(handlers, func(_ context.Context, _ string, t Tagging) (wire.None, error) {
		if err := checkIDs(t.Workspace); err != nil {
			return wire.None{}, err
		}
		return wire.None{}, h.Tag(t.Workspace, t.Text)
	})
	// On the stream, since those of many boxes would not fit in a reply.
	OpTags.HandleStream(handlers, func(_ context.Context, x *wire.Exchange, _ wire.None) error {
		tags, err := h.Tags()
		if err == nil {
			err = x.Reply(wire.None{})
		}
		if err != nil {
			return err
		}
		return json.NewEncoder(x).Encode(tags)
	})
}
