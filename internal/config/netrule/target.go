// Package netrule reads the hosts and patterns of network rules, and tells public addresses from the rest.
package netrule

import (
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// Target is a host in its one spelling, and a port. Port 0 stands for any.
type Target struct {
	Host string
	Port uint16
}

var (
	errHost = errors.New("a host is an IP address without a zone, or a name of ASCII letters, digits, dots, _ and -")
	errPort = errors.New("a port is a number from 1 to 65535")
)

// ParseTarget reads HOST, HOST:PORT or [IPv6]:PORT. Without a port, it gives defaultPort.
func ParseTarget(text string, defaultPort uint16) (Target, error) {
	host, port, err := splitPort(text, defaultPort)
	if err == nil {
		host, err = canonical(host)
	}
	return Target{host, port}, err
}

func splitPort(text string, defaultPort uint16) (string, uint16, error) {
	host, digits, err := net.SplitHostPort(text)
	if err != nil {
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			text = text[1 : len(text)-1]
		}
		return text, defaultPort, nil
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return "", 0, errPort
	}
	return host, uint16(port), nil
}

func canonical(host string) (string, error) {
	const longestName, longestLabel = 253, 63
	if strings.ContainsFunc(host, func(r rune) bool { return r > '~' }) { // some lower to ASCII
		return "", errHost
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	if address, err := netip.ParseAddr(host); err == nil && address.Zone() == "" {
		return address.Unmap().String(), nil
	}
	labels := strings.Split(host, ".")
	for _, label := range labels {
		if label == "" || len(label) > longestLabel || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" {
			return "", errHost
		}
	}
	if last := labels[len(labels)-1]; strings.Trim(last, "0123456789") == "" ||
		strings.HasPrefix(last, "0x") && strings.Trim(last[2:], "0123456789abcdef") == "" {
		return numeric(labels)
	}
	if len(host) > longestName {
		return "", errHost
	}
	return host, nil
}

// numeric reads an address as inet_aton does, since another resolver might: 2130706433, 0177.1 and 0x7f.0.0.1 are one.
func numeric(parts []string) (string, error) {
	if len(parts) > 4 {
		return "", errHost
	}
	var value uint64
	for i, part := range parts {
		bits := 8
		if i == len(parts)-1 {
			bits = 32 - 8*i
		}
		n, err := strconv.ParseUint(part, 0, bits)
		if err != nil {
			return "", errHost
		}
		value = value<<bits | n
	}
	return netip.AddrFrom4([4]byte{byte(value >> 24), byte(value >> 16), byte(value >> 8), byte(value)}).String(), nil
}

func (t Target) String() string {
	if t.Port == 0 {
		return t.Host
	}
	return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port)))
}

// Address returns the host, if that is an IP address.
func (t Target) Address() (netip.Addr, bool) {
	address, err := netip.ParseAddr(t.Host)
	return address, err == nil
}

// Loopback tells whether the host is, by its spelling alone, the machine of whoever names it.
func (t Target) Loopback() bool {
	address, _ := t.Address()
	return address.IsLoopback() || address.IsUnspecified() || strings.HasSuffix("."+t.Host, ".localhost")
}
