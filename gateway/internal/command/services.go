package command

import (
	"log/slog"

	"devgate/agent"
	"devgate/devbox"
	"devgate/devbox/egress/secrets"
	"devgate/devbox/snapshot"
	"devgate/internal/audit"
	"devgate/internal/config"
	"devgate/internal/store"
	"devgate/keys"
)

// Services is what commands act on.
type Services struct {
	Config    *config.Live
	Store     *store.Store
	Keys      *keys.Authorized
	Boxes     *devbox.Manager
	Runner    *agent.Runner
	Snapshots *snapshot.Service
	Secrets   *secrets.Vault
	// Audit writes to AuditLog.
	Audit    *slog.Logger
	AuditLog *audit.Log
	// HostKey is the gateway's public key in the form of authorized_keys.
	HostKey string
}
