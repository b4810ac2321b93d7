package egress

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"devgate/internal/config/netrule"
)

// refusal is a decision against a request.
type refusal struct {
	to netrule.Target
	// rule is the audit log's word for the reason.
	rule, reason string
}

func (r *refusal) Error() string { return fmt.Sprintf("%s is refused: %s", r.to, r.reason) }

// permit is a decision for a request.
type permit struct {
	rule string
	// addresses have all been checked. There are none if only the gateway's own proxy can resolve the name.
	addresses []netip.Addr
}

// decide judges a request.
func (s *Session) decide(ctx context.Context, to netrule.Target, upstream bool) (permit, error) {
	p, err := s.judge(ctx, to, upstream)
	return p, s.explained(to, err)
}

// explained gives a refusal the remedy that applies after a change of the template.
func (s *Session) explained(to netrule.Target, err error) error {
	if r, refused := errors.AsType[*refusal](err); refused {
		today := s.config.Settings.Get().NetworkOf(s.box.Template)
		if _, named := netrule.ParseAll(today.Allow).Naming(to); named {
			r.reason = s.madeTooEarly()
		} else if today.Mode == "none" {
			r.reason = fmt.Sprintf("template %s now has the network mode none; the gateway's operator can change that", s.box.Template)
		}
	}
	return err
}

func (s *Session) madeTooEarly() string {
	return fmt.Sprintf("network.allow of template %s did not cover it when this box was made; `box rebuild` takes today's", s.box.Template)
}

// cover returns the rule for a target, and the lists that cover it only if it is public.
func (s *Session) cover(to netrule.Target) (text string, wild []netrule.Rules, err error) {
	lists := []netrule.Rules{s.rules}
	// Today's template can narrow what the box was made with, and never widens it.
	if today := s.config.Settings.Get().NetworkOf(s.box.Template); today.Isolated() && !slices.Equal(today.Allow, s.box.Allow) {
		lists = []netrule.Rules{netrule.ParseAll(today.Allow), s.rules}
	}
	for i, rules := range lists {
		rule, ok := rules.Naming(to)
		if !ok {
			rule, ok = rules.Wildcard(to)
			wild = append(wild, rules)
		}
		if !ok && i > 0 {
			return "", nil, &refusal{to, "unlisted", s.madeTooEarly()}
		} else if !ok {
			return "", nil, &refusal{to, "unlisted", fmt.Sprintf("no rule in network.allow of template %s covers it; the gateway's operator can add one", s.box.Template)}
		}
		text = rule.Text
	}
	return text, wild, nil
}

// judge resolves a name once, and only if a rule covers it: a question to the DNS carries data out too.
func (s *Session) judge(ctx context.Context, to netrule.Target, upstream bool) (permit, error) {
	rule, wild, err := s.cover(to)
	p := permit{rule: rule}
	if err != nil {
		return p, err
	}
	if p.addresses, err = s.resolve(ctx, to); err != nil {
		if !upstream {
			return p, err
		}
		if len(wild) > 0 && isInternalName(to.Host) {
			return p, s.notPublic(to, p.rule, "private", "it is an internal name")
		}
	}
	for _, rules := range wild {
		if err := s.checkPublic(to, rules, p.addresses); err != nil {
			return p, err
		}
	}
	return p, nil
}

func (s *Session) checkPublic(to netrule.Target, rules netrule.Rules, addresses []netip.Addr) error {
	own, err := s.outside.own()
	if err != nil {
		return fmt.Errorf("the gateway cannot list its own addresses: %w", err)
	}
	rule, _ := rules.Wildcard(to)
	for _, address := range addresses {
		if _, named := rules.Naming(netrule.Target{Host: address.String(), Port: to.Port}); named {
			continue
		}
		if scope := netrule.Scope(address); scope != "" {
			return s.notPublic(to, rule.Text, scope, fmt.Sprintf("%s is a %s address", address, scope))
		}
		if slices.ContainsFunc(own, func(a net.Addr) bool { return isAddress(a, address) }) {
			return s.notPublic(to, rule.Text, "gateway", fmt.Sprintf("%s is the gateway's own address", address))
		}
	}
	return nil
}

func (s *Session) notPublic(to netrule.Target, rule, scope, finding string) error {
	return &refusal{to, scope, fmt.Sprintf("%s, and the rule %s covers only public hosts; network.allow of template %s must name it",
		finding, "'"+rule+"'", s.box.Template)}
}

func isAddress(own net.Addr, address netip.Addr) bool {
	prefix, err := netip.ParsePrefix(own.String())
	return err == nil && netrule.Behind(prefix.Addr()) == netrule.Behind(address)
}

func isInternalName(host string) bool {
	return !strings.Contains(host, ".") || slices.ContainsFunc([]string{".internal", ".local", ".localdomain", ".lan", ".home.arpa", ".svc"},
		func(suffix string) bool { return strings.HasSuffix(host, suffix) })
}

var errNoHost = errors.New("there is no such host")

func (s *Session) resolve(ctx context.Context, to netrule.Target) ([]netip.Addr, error) {
	if address, ok := to.Address(); ok {
		return []netip.Addr{address}, nil
	}
	if to.Loopback() { // RFC 6761, section 6.3
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}, nil
	}
	addresses, err := s.outside.resolve(ctx, "ip", to.Host)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound || err == nil && len(addresses) == 0 {
		return nil, errNoHost
	} else if err != nil {
		return nil, errors.New("the gateway's DNS gives no answer") // its own error names the server
	}
	for i, address := range addresses {
		addresses[i] = address.Unmap()
	}
	return addresses, nil
}
