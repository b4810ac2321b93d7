//go:build linux

package guest

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"

	"devgate/internal/link/wire"
)

// As in sshd, displays start at 10, clear of those of real X servers.
const (
	firstDisplay = 10
	lastDisplay  = 1000
	x11BasePort  = 6000
)

func (l *listening) openDisplay(ctx context.Context, credential wire.X11) (err error) {
	display := firstDisplay
	for l.openLoopback(ctx, x11BasePort+display) != nil {
		if display++; display == lastDisplay {
			return errors.New("no display is free")
		}
	}
	if l.dir, err = privateDir(); err != nil {
		return err
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	// The guest writes the authority file itself, so the image needs no xauth and the workspace gets no cookie.
	const familyLocal = 256
	entry := binary.BigEndian.AppendUint16(nil, familyLocal)
	for _, field := range []string{host, strconv.Itoa(display), credential.Protocol, string(credential.Cookie)} {
		entry = append(binary.BigEndian.AppendUint16(entry, uint16(len(field))), field...)
	}
	authority := l.dir + "/Xauthority"
	l.Env = []string{fmt.Sprintf("DISPLAY=localhost:%d.%d", display, credential.Screen), "XAUTHORITY=" + authority}
	return os.WriteFile(authority, entry, 0o600)
}
