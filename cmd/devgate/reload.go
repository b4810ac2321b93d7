package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"

	"devgate/internal/config"
	"devgate/keys"
)

// reload puts the config file in force, unless anything is wrong with it.
func (s *setup) reload(ctx context.Context) {
	err := s.tryReload(ctx)
	if err != nil {
		s.log.Error("the config was not reloaded, and the old one stays in force", "error", err)
	} else {
		s.log.Info("config reloaded")
	}
	s.audit.Info("reload", "ok", err == nil, "error", err)
}

func (s *setup) tryReload(ctx context.Context) error {
	loaded, err := config.Load(s.flags, os.Getenv)
	if err != nil {
		return err
	}
	old := s.live.Get()
	fixed := map[string][2]any{
		"listen": {&old.Listen, &loaded.Listen}, "state_dir": {&old.StateDir, &loaded.StateDir},
		"authorized_keys": {&old.AuthorizedKeys, &loaded.AuthorizedKeys}, "keepalive": {&old.Keepalive, &loaded.Keepalive},
		"host_certificate": {&old.HostCertificate, &loaded.HostCertificate},
		"backends":         {&old.Backends, &loaded.Backends}, "snapshots": {&old.Snapshots, &loaded.Snapshots},
		"metrics_listen": {&old.MetricsListen, &loaded.MetricsListen}, "traces_endpoint": {&old.TracesEndpoint, &loaded.TracesEndpoint},
		"proxy_protocol_from": {&old.ProxyProtocolFrom, &loaded.ProxyProtocolFrom},
	}
	var changed []string
	for _, key := range slices.Sorted(maps.Keys(fixed)) {
		if !reflect.DeepEqual(fixed[key][0], fixed[key][1]) {
			changed = append(changed, key)
		}
	}
	if len(changed) > 0 {
		return fmt.Errorf("a change of %v takes a restart; restart the gateway, or take that change back and reload", changed)
	}
	if err := keys.CheckRevoked(loaded.RevokedKeys); err != nil {
		return err
	}
	next := *s
	next.Config, next.notes = loaded, nil
	if err := next.settleTemplates(ctx); err != nil {
		return err
	}
	for name := range old.Templates {
		if _, kept := loaded.Templates[name]; !kept {
			next.note("template %s is gone; any boxes from it have the network rules that they were made with", name)
		}
	}
	for _, note := range next.notes {
		s.log.Warn(note)
	}
	s.live.Set(loaded)
	return nil
}
