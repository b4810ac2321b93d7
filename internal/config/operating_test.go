package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func loadOperating(t *testing.T, text string, env map[string]string) (*Config, error) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(Flags{Config: file, StateDir: "state"}, func(name string) string { return env[name] })
}

func TestTracesAreOffUnlessAnEndpointIsSet(t *testing.T) {
	const base, whole = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
	for _, c := range []struct {
		file string
		env  map[string]string
		want string
	}{
		{"", nil, ""},
		{"traces_endpoint: http://a:4318", map[string]string{base: "http://b"}, "http://a:4318/v1/traces"},
		{"traces_endpoint: http://a/own", nil, "http://a/own"},
		{"", map[string]string{base: "https://b/otlp/"}, "https://b/otlp/v1/traces"},
		{"", map[string]string{base: "http://b", whole: "http://c/own"}, "http://c/own"},
		{"", map[string]string{base: "http://b", "OTEL_SDK_DISABLED": "true"}, ""},
	} {
		if got, err := loadOperating(t, c.file, c.env); err != nil || got.TracesEndpoint != c.want {
			t.Errorf("%v gives %+v, %v", c, got, err)
		}
	}
}

func TestBadOperatingSettingsNameTheirFixAndNoKey(t *testing.T) {
	for text, want := range map[string]string{
		"metrics_listen: 9122":                   "write 127.0.0.1:9122",
		"drain_timeout: 30":                      "30s",
		"traces_endpoint: SECRET@collector:4317": "http://localhost:4318",
		"traces_endpoint: http://a":              "OTEL_EXPORTER_OTLP_HEADERS: write NAME=VALUE",
		"proxy_protocol_from: [lb.example.com]":  "is not an address or a network",
		"proxy_protocol_from: ['']":              "is not an address or a network",
		"proxy_protocol_from: [0.0.0.0/0]":       "any client claim any address",
		"proxy_protocol_from: [10.0.0.5/24]":     "write 10.0.0.5 or 10.0.0.0/24",
		"proxy_protocol_from: ['::ffff:0:0/96']": "is not an address or a network",
	} {
		_, err := loadOperating(t, text, map[string]string{"OTEL_EXPORTER_OTLP_HEADERS": "Bearer SECRET"})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestLoadBalancersAreKnownInEitherFormOfAddress(t *testing.T) {
	c, err := loadOperating(t, "proxy_protocol_from: [10.0.0.5, 10.1.0.0/24, 'fd00::/64']", nil)
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]bool{"10.0.0.5": true, "::ffff:10.1.0.9": true, "fd00::1%eth0": true, "10.0.0.6": false, "fd01::1": false} {
		if c.IsLoadBalancer(netip.MustParseAddr(address)) != want {
			t.Errorf("for %s, want %v", address, want)
		}
	}
}
