package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"devgate/internal/config/netrule"
)

// maxRules bounds an allow list, which every connection goes through.
const maxRules = 1000

// Network says what a box can reach.
type Network struct {
	// Mode is proxy, none or open. It is empty until the gateway knows the template's backend.
	Mode string `yaml:"mode" oneof:"proxy none open" json:"mode,omitempty"`
	// Allow holds the rules of the mode proxy.
	Allow []string `yaml:"allow" json:"allow,omitempty"`
}

// Proxied tells whether the box reaches the network through the gateway.
func (n Network) Proxied() bool { return n.Mode == "proxy" }

// Isolated tells whether the box has no interface but its loopback.
func (n Network) Isolated() bool { return n.Proxied() || n.Mode == "none" }

// Summary gives the mode, and the first of its rules.
func (n Network) Summary() string {
	const shown = 20
	if !n.Proxied() {
		return n.Mode
	}
	rules := slices.Clone(n.Allow[:min(len(n.Allow), shown)])
	if i := slices.Index(rules, "*"); i >= 0 {
		rules[i] = "every public address"
	}
	if len(n.Allow) > shown {
		rules = append(rules, fmt.Sprintf("and %d more", len(n.Allow)-shown))
	}
	return "proxy to " + strings.Join(rules, ", ")
}

func (n *Network) check(at *place) {
	here, given := at.keys["allow"]
	switch {
	case !given || here.failed:
		return
	case n.Mode == "none" || n.Mode == "open":
		here.failf("the mode %s has no rules; remove allow, or write mode: proxy", n.Mode)
	case len(n.Allow) == 0:
		here.failf("an empty list allows nothing; name a host, or remove it and write mode: none")
	case len(n.Allow) > maxRules:
		here.failf("there are more rules than the limit of %d; join some as *.example.com", maxRules)
	}
	n.Mode = "proxy"
	for i, text := range n.Allow {
		if _, err := netrule.Parse(text); err != nil && !here.key(strconv.Itoa(i)).failed {
			here.key(strconv.Itoa(i)).failf(`%s is not a rule (%v); write "*", "*.example.com", example.com, example.com:22 or 10.1.0.0/16`, quote(text), err)
		}
	}
}

// NetworkOf returns a template's network today, or as it last was if the template is gone.
func (c *Config) NetworkOf(template string) Network {
	if today, ok := c.Templates[template]; ok {
		return today.Network
	}
	return c.FormerNetworks[template]
}
