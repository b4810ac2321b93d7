package store

import (
	"context"

	"devgate/internal/config"
)

// Networks returns the last network that was recorded for each template.
func (s *Store) Networks(ctx context.Context) (map[string]config.Network, error) {
	fields := func(networks *map[string]config.Network) []any { return []any{asJSON(networks)} }
	networks, err := queryOne(ctx, s, fields, `SELECT json_group_object(template, json(network)) FROM template_networks`)
	if err != nil {
		networks = map[string]config.Network{}
	}
	return networks, err
}

// PutNetwork records a template's network. It works on a full disk, since it may take access away.
func (s *Store) PutNetwork(ctx context.Context, template string, network config.Network) error {
	return s.free(ctx, `INSERT OR REPLACE INTO template_networks VALUES (?, ?)`, template, document{network})
}
