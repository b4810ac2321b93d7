package config

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
)

const defaultDrainTimeout = Duration(10 * time.Second)

// Source is an address, or a network in CIDR notation.
type Source string

// Set reads a source.
func (s *Source) Set(text string) error {
	prefix, err := netip.ParsePrefix(text)
	if address, notOne := netip.ParseAddr(text); notOne == nil && address.Zone() == "" {
		prefix, err = address.Unmap().Prefix(address.Unmap().BitLen())
	}
	switch {
	case err != nil || prefix.Addr().Is4In6():
		return fmt.Errorf("%s is not an address or a network; write one such as 10.0.0.5 or 10.0.0.0/24", quote(text))
	case prefix.Bits() == 0:
		return fmt.Errorf("%s would let any client claim any address; name only the load balancers", quote(text))
	case prefix != prefix.Masked():
		return fmt.Errorf("%s is neither an address nor a network; write %v or %v", quote(text), prefix.Addr(), prefix.Masked())
	}
	*s = Source(prefix.String())
	return nil
}

// IsLoadBalancer tells whether connections from address start with a header of the PROXY protocol.
func (c *Config) IsLoadBalancer(address netip.Addr) bool {
	return slices.ContainsFunc(c.ProxyProtocolFrom, func(s Source) bool {
		prefix, _ := netip.ParsePrefix(string(s)) // Set has checked it
		return prefix.Contains(address.Unmap().WithZone(""))
	})
}

func (c *Config) fillOperating(l *loader, file *place) {
	c.DrainTimeout = cmp.Or(c.DrainTimeout, new(defaultDrainTimeout))
	listen, from := l.setting("", "", "DEVGATE_METRICS_LISTEN")
	if listen == "" {
		listen, from = c.MetricsListen, file.key("metrics_listen")
	}
	if c.MetricsListen = listen; listen != "" {
		from.fail(checkListenLike(listen, 9122))
	}
	c.fillTraces(l, file)
}

// fillTraces reads OpenTelemetry's own variables, as far as the file names no endpoint.
func (c *Config) fillTraces(l *loader, file *place) {
	const path = "v1/traces"
	endpoint, from := c.TracesEndpoint, file.key("traces_endpoint")
	if endpoint == "" && !strings.EqualFold(l.getenv("OTEL_SDK_DISABLED"), "true") && l.getenv("OTEL_TRACES_EXPORTER") != "none" {
		if endpoint, from = l.setting("", "", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"); endpoint == "" {
			if endpoint, from = l.setting("", "", "OTEL_EXPORTER_OTLP_ENDPOINT"); endpoint != "" {
				endpoint = strings.TrimSuffix(endpoint, "/") + "/" + path
			}
		}
	}
	if endpoint == "" {
		return
	}
	// No message repeats the endpoint or a header: either may hold a key.
	u := webURL(endpoint)
	if u == nil {
		from.failf("write the http or https URL of a collector's OTLP/HTTP port, such as http://localhost:4318")
		return
	}
	if strings.Trim(u.Path, "/") == "" {
		u = u.JoinPath(path)
	}
	c.TracesEndpoint, c.TracesHeaders = u.String(), map[string]string{}

	headers, from := l.setting("", "", "OTEL_EXPORTER_OTLP_TRACES_HEADERS")
	if headers == "" {
		headers, from = l.setting("", "", "OTEL_EXPORTER_OTLP_HEADERS")
	}
	for pair := range strings.FieldsFuncSeq(headers, func(r rune) bool { return r == ',' }) {
		name, encoded, found := strings.Cut(strings.TrimSpace(pair), "=")
		value, err := url.PathUnescape(strings.TrimSpace(encoded))
		if !found || err != nil || !headerName.MatchString(name) || strings.ContainsFunc(value, unicode.IsControl) {
			from.failf("write NAME=VALUE pairs with commas between them, and a comma or percent sign in a value as %%2C or %%25")
			return
		}
		c.TracesHeaders[name] = value
	}
}
