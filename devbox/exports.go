package devbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"devgate/internal/link/wire"
)

// Exports is what a user's start-up files add to the environment of an interactive shell.
type Exports = wire.Exports

// Exports returns the user's, as those files are now.
func (b *Box) Exports(ctx context.Context) (Exports, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, wire.ErrNoAnswer)
	defer cancel()
	exports, err := call(ctx, b, wire.OpExports, wire.None{})
	long := func(path string) bool { return len(path) > wire.MaxStartupPath }
	if len(exports.Env) > wire.MaxExports || len(exports.Files) > wire.MaxStartupFiles || long(exports.Shell) || slices.ContainsFunc(exports.Files, long) {
		return Exports{}, errors.New("the box sent a larger environment than it may")
	}
	return exports, err
}
