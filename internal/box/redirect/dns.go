package redirect

import (
	"net/netip"
	"slices"
	"strings"

	dns "golang.org/x/net/dns/dnsmessage"

	"devgate/internal/link/wire"
)

const (
	dnsPort = 53
	// ttl is in seconds.
	ttl = 60
	// maxDatagram is what every resolver takes. One that gets less than all asks again over TCP.
	maxDatagram = 512
)

// asked lists the types that the gateway looks up. No name has records of any other, and so none has an IPv6 address.
var asked = map[dns.Type]wire.RecordType{
	dns.TypeA: wire.RecordA, dns.TypeSRV: wire.RecordSRV, dns.TypeTXT: wire.RecordTXT, dns.TypeMX: wire.RecordMX, dns.TypeNS: wire.RecordNS,
}

// reply returns the answer to a DNS message in at most limit bytes, or nil if it is no question.
func (n *names) reply(query []byte, limit int, ask func(wire.Question) wire.Answer) []byte {
	var parser dns.Parser
	header, err := parser.Start(query)
	if err != nil || header.Response {
		return nil
	}
	out := dns.Message{Header: dns.Header{
		ID: header.ID, OpCode: header.OpCode, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true,
	}}
	var records []dns.ResourceBody
	question, err := parser.Question()
	switch {
	case err != nil:
		out.RCode = dns.RCodeFormatError
	case header.OpCode != 0 || question.Class != dns.ClassINET:
		out.Questions, out.RCode = []dns.Question{question}, dns.RCodeNotImplemented
	default:
		out.Questions = []dns.Question{question}
		records, out.RCode = n.records(strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")), question.Type, ask)
	}
	for _, record := range records {
		out.Answers = append(out.Answers, dns.Resource{Header: dns.ResourceHeader{Name: question.Name, Class: dns.ClassINET, TTL: ttl}, Body: record})
	}
	packed, err := out.Pack()
	if err != nil || len(packed) > limit {
		if out.Answers, out.Truncated = nil, err == nil; err != nil {
			out.RCode = dns.RCodeServerFailure
		}
		packed, _ = out.Pack()
	}
	return packed
}

func (n *names) records(name string, kind dns.Type, ask func(wire.Question) wire.Answer) (records []dns.ResourceBody, code dns.RCode) {
	// The gateway judges a name again for each connection, so its address never goes out of date.
	if address, known := n.addressOf(name); known && kind == dns.TypeA {
		return []dns.ResourceBody{&dns.AResource{A: address.As4()}}, dns.RCodeSuccess
	}
	if kind == dns.TypePTR {
		return n.reverse(name)
	}
	if asked[kind] == "" {
		return nil, dns.RCodeSuccess
	}
	answer := ask(wire.Question{Name: name, Type: asked[kind]})
	switch {
	case answer.Outcome == wire.NoSuchName:
		return nil, dns.RCodeNameError
	case answer.Outcome == wire.NoAnswer:
		return nil, dns.RCodeServerFailure
	case kind == dns.TypeA && answer.Outcome == wire.OwnName:
		records = append(records, &dns.AResource{A: [4]byte{127, 0, 0, 1}})
	case kind == dns.TypeA:
		records = append(records, &dns.AResource{A: n.add(name).As4()})
	}
	for _, record := range answer.Records {
		records = append(records, body(kind, record))
	}
	return records, dns.RCodeSuccess
}

func body(kind dns.Type, record wire.Record) dns.ResourceBody {
	const longestString = 255
	target, _ := dns.NewName(record.Text) // Pack refuses what is no name
	switch kind {
	case dns.TypeSRV:
		return &dns.SRVResource{Priority: record.Priority, Weight: record.Weight, Port: record.Port, Target: target}
	case dns.TypeMX:
		return &dns.MXResource{Pref: record.Priority, MX: target}
	case dns.TypeNS:
		return &dns.NSResource{NS: target}
	}
	text := &dns.TXTResource{}
	for rest := record.Text; rest != "" || text.TXT == nil; rest = rest[min(len(rest), longestString):] {
		text.TXT = append(text.TXT, rest[:min(len(rest), longestString)])
	}
	return text
}

func (n *names) reverse(name string) ([]dns.ResourceBody, dns.RCode) {
	parts := strings.Split(strings.TrimSuffix(name, ".in-addr.arpa"), ".")
	slices.Reverse(parts)
	address, _ := netip.ParseAddr(strings.Join(parts, "."))
	if target, err := dns.NewName(n.nameOf(address) + "."); err == nil && target.Length > 1 {
		return []dns.ResourceBody{&dns.PTRResource{PTR: target}}, dns.RCodeSuccess
	}
	return nil, dns.RCodeNameError
}
