package gateway

import (
	"log/slog"

	"devgate/devbox"
)

// origin returns the audit log's attributes for the key and the connection.
func (c *conn) origin() []any {
	return []any{"key", c.login.identity.Fingerprint, "conn", c.id, "from", c.socket.RemoteAddr().String()}
}

// audit returns the writer of the login's audit events. box may be nil.
func (c *conn) audit(box *devbox.Box) *slog.Logger {
	id := ""
	if box != nil {
		id = box.Info().ID
	}
	return c.server.config.Audit.With("owner", c.login.identity.Owner, "thread", c.login.thread, "box", id).With(c.origin()...)
}
