package egress

import (
	"context"
	"errors"
	"net"
	"net/url"
	"time"

	"devgate/internal/config/netrule"
	"devgate/internal/link/boxnet"
	"devgate/internal/link/wire"
)

const (
	lookupTimeout = 10 * time.Second
	maxRecords    = 100
)

// answer serves a box's DNS question. A name that no rule covers is never looked up, since a question carries data out
// too. The box learns no address: it makes one up, and its connections name the host again.
func (c *client) answer(ctx context.Context, question wire.Question) wire.Answer {
	to, err := netrule.ParseTarget(question.Name, 0)
	if _, numeric := to.Address(); err != nil || numeric || to.Port != 0 {
		return wire.Answer{Outcome: wire.NoSuchName}
	}
	rule, wild, err := c.cover(to)
	switch {
	case to.Loopback() && (err != nil || len(wild) > 0):
		return wire.Answer{Outcome: wire.OwnName}
	case to.Loopback():
		return wire.Answer{Outcome: wire.Found}
	case err != nil:
		if r, refused := errors.AsType[*refusal](c.explained(to, err)); refused {
			c.tell(ctx, c.refuse(r))
		}
		return wire.Answer{Outcome: wire.NoSuchName}
	case len(wild) > 0 && isInternalName(to.Host) && question.Type != wire.RecordA:
		return wire.Answer{Outcome: wire.NoSuchName}
	}
	c.journal.note(c.box, decision{to: to, allowed: true, rule: rule})
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	if question.Type != wire.RecordA {
		records, err := c.outside.records(ctx, question.Type, to.Host+".")
		// The resolver does not tell a missing name from one without such records, and a box must not take it for missing.
		if failure, ok := errors.AsType[*net.DNSError](err); len(records) == 0 && err != nil && (!ok || !failure.IsNotFound) {
			return wire.Answer{}
		}
		return wire.Answer{Outcome: wire.Found, Records: records[:min(len(records), maxRecords)]}
	}
	_, err = c.resolve(ctx, to)
	switch via, _ := c.outside.upstream(&url.URL{Scheme: string(tunnel), Host: to.Host}); {
	case err == nil, via != nil && (len(wild) == 0 || !isInternalName(to.Host)): // the gateway's own proxy may know it
		return wire.Answer{Outcome: wire.Found}
	case errors.Is(err, errNoHost):
		return wire.Answer{Outcome: wire.NoSuchName}
	}
	return wire.Answer{}
}

func lookUpRecords(ctx context.Context, kind wire.RecordType, name string) (records []wire.Record, err error) {
	switch resolver := net.DefaultResolver; kind {
	case wire.RecordSRV:
		_, found, err := resolver.LookupSRV(ctx, "", "", name)
		return asRecords(found, func(r *net.SRV) wire.Record {
			return wire.Record{Text: r.Target, Priority: r.Priority, Weight: r.Weight, Port: r.Port}
		}), err
	case wire.RecordMX:
		found, err := resolver.LookupMX(ctx, name)
		return asRecords(found, func(r *net.MX) wire.Record { return wire.Record{Text: r.Host, Priority: r.Pref} }), err
	case wire.RecordNS:
		found, err := resolver.LookupNS(ctx, name)
		return asRecords(found, func(r *net.NS) wire.Record { return wire.Record{Text: r.Host} }), err
	case wire.RecordTXT:
		found, err := resolver.LookupTXT(ctx, name)
		return asRecords(found, func(text string) wire.Record { return wire.Record{Text: text} }), err
	}
	return nil, nil
}

func asRecords[T any](found []T, convert func(T) wire.Record) (records []wire.Record) {
	for _, record := range found {
		records = append(records, convert(record))
	}
	return records
}

// parse reads the host that a program names to the proxy. One that has looked it up first names an address that
// only the box knows.
func (c *client) parse(ctx context.Context, text string, defaultPort uint16) (netrule.Target, error) {
	to, err := netrule.ParseTarget(text, defaultPort)
	if address, _ := to.Address(); err == nil && boxnet.Told.Contains(address) {
		if named, err := netrule.ParseTarget(c.guest.NameOf(ctx, to.Host), 0); err == nil {
			to.Host = named.Host
		}
	}
	return to, err
}
