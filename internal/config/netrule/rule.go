package netrule

import (
	"errors"
	"net/netip"
	"strings"
)

// Rule is one entry of an allow list.
type Rule struct {
	// Text is the rule as it was written.
	Text string
	// A rule has a name, a range of addresses, or else a suffix, which for "*" is empty.
	name      string
	addresses netip.Prefix
	suffix    string
	port      uint16
}

// Parse reads *, *.DOMAIN, a name, an address or a range of addresses, each with or without :PORT.
func Parse(text string) (Rule, error) {
	host, port, err := splitPort(text, 0)
	rule := Rule{Text: text, port: port}
	switch domain, wild := strings.CutPrefix(host, "*."); {
	case strings.Contains(text, "://"):
		err = errors.New("a rule has no scheme or path")
	case err != nil, host == "*":
	case strings.Contains(host, "/"):
		if rule.addresses, err = netip.ParsePrefix(host); err != nil {
			err = errors.New("a rule has no scheme or path")
		}
	case wild:
		domain, err = canonical(domain)
		rule.suffix = "." + domain
		if _, numeric := (Target{Host: domain}).Address(); numeric {
			err = errors.New("* stands for the start of a name, not of an address")
		}
	default:
		host, err = canonical(host)
		if address, ok := (Target{Host: host}).Address(); ok {
			rule.addresses = netip.PrefixFrom(address, address.BitLen())
		} else {
			rule.name = host
		}
	}
	return rule, err
}

// Rules is an allow list.
type Rules []Rule

// ParseAll leaves out what is no rule, and so allows nothing.
func ParseAll(texts []string) Rules {
	var rules Rules
	for _, text := range texts {
		if rule, err := Parse(text); err == nil {
			rules = append(rules, rule)
		}
	}
	return rules
}

// Naming returns the rule that has this very name or address, which then need not be public.
func (rules Rules) Naming(to Target) (Rule, bool) {
	address, _ := to.Address()
	for _, rule := range rules {
		if rule.hasPort(to.Port) && (rule.name != "" && rule.name == to.Host || rule.addresses.Contains(address)) {
			return rule, true
		}
	}
	return Rule{}, false
}

// Wildcard returns a rule with a * that covers the target, provided that its addresses are public.
func (rules Rules) Wildcard(to Target) (Rule, bool) {
	for _, rule := range rules {
		if rule.hasPort(to.Port) && rule.name == "" && !rule.addresses.IsValid() && strings.HasSuffix(to.Host, rule.suffix) {
			return rule, true
		}
	}
	return Rule{}, false
}

// Touch tells whether a rule names this host on any port, or a name below it.
func (rules Rules) Touch(host string) bool {
	address, _ := Target{Host: host}.Address()
	for _, rule := range rules {
		if strings.HasSuffix("."+rule.name, "."+host) || rule.addresses.Contains(address) {
			return true
		}
	}
	return false
}

func (r Rule) hasPort(port uint16) bool { return r.port == 0 || port == 0 || r.port == port }
