package redirect

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	dns "golang.org/x/net/dns/dnsmessage"

	"devgate/internal/config/netrule"
	"devgate/internal/link/wire"
)

func query(t testing.TB, name string, kind dns.Type) []byte {
	message := dns.Message{Header: dns.Header{ID: 7}, Questions: []dns.Question{{Name: dns.MustNewName(name), Type: kind, Class: dns.ClassINET}}}
	packed, err := message.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

func gatewaysAnswer(q wire.Question) wire.Answer {
	switch q.Name {
	case "missing.example":
		return wire.Answer{Outcome: wire.NoSuchName}
	case "silent.example":
		return wire.Answer{}
	case "app.localhost":
		return wire.Answer{Outcome: wire.OwnName}
	}
	return wire.Answer{Outcome: wire.Found, Records: map[wire.RecordType][]wire.Record{
		wire.RecordSRV: {{Text: "db.example.", Port: 27017}}, wire.RecordMX: {{Text: "mail.example.", Priority: 10}},
		wire.RecordNS: {{Text: "no dot"}}, wire.RecordTXT: {{Text: strings.Repeat("x", 600)}},
	}[q.Type]}
}

func TestAnswers(t *testing.T) {
	var n names
	a := n.add("known.example").As4()
	for _, c := range []struct {
		name  string
		kind  dns.Type
		limit int
		want  string
	}{
		{"KNOWN.example.", dns.TypeA, 512, fmt.Sprint("RCodeSuccess ", &dns.AResource{A: a})},
		{"known.example.", dns.TypeAAAA, 512, "RCodeSuccess"},
		{fmt.Sprintf("%d.%d.%d.%d.in-addr.arpa.", a[3], a[2], a[1], a[0]), dns.TypePTR, 512, "RCodeSuccess &{known.example.}"},
		{"8.8.8.8.in-addr.arpa.", dns.TypePTR, 512, "RCodeNameError"},
		{"missing.example.", dns.TypeA, 512, "RCodeNameError"},
		{"silent.example.", dns.TypeA, 512, "RCodeServerFailure"},
		{"app.localhost.", dns.TypeA, 512, "RCodeSuccess &{[127 0 0 1]}"},
		{"_db._tcp.example.", dns.TypeSRV, 512, "RCodeSuccess &{0 0 27017 db.example.}"},
		{"example.", dns.TypeMX, 512, "RCodeSuccess &{10 mail.example.}"},
		{"example.", dns.TypeNS, 512, "RCodeServerFailure"},
		{"example.", dns.TypeTXT, 512, "RCodeSuccess truncated"},
		{"example.", dns.TypeTXT, 4096, fmt.Sprintf("RCodeSuccess &{[%s %[1]s %s]}", strings.Repeat("x", 255), strings.Repeat("x", 90))},
	} {
		var reply dns.Message
		if err := reply.Unpack(n.reply(query(t, c.name, c.kind), c.limit, gatewaysAnswer)); err != nil {
			t.Fatal(err)
		}
		got := reply.RCode.String()
		for _, answer := range reply.Answers {
			got += fmt.Sprint(" ", answer.Body)
		}
		if reply.Truncated {
			got += " truncated"
		}
		if got != c.want || reply.ID != 7 || reply.Questions[0].Name.String() != c.name {
			t.Errorf("%s %v: got %s, want %s", c.name, c.kind, got, c.want)
		}
	}
}

func TestEachNameHasAPublicAddressOfItsOwn(t *testing.T) {
	var n names
	const count = maxNames + 1000
	for i := range count {
		n.add(fmt.Sprint("host", i))
	}
	seen := map[netip.Addr]bool{}
	for i := count - maxNames; i < count; i++ {
		name := fmt.Sprint("host", i)
		address, _ := n.addressOf(name)
		if seen[address] || netrule.Scope(address) != "" || n.nameOf(address) != name {
			t.Fatalf("%s has the address %v, which stands for %q", name, address, n.nameOf(address))
		}
		seen[address] = true
	}
	if len(n.byName) != maxNames || len(n.byAddress) != maxNames {
		t.Errorf("%d names are kept", len(n.byName))
	}
}

func FuzzReply(f *testing.F) {
	f.Add(query(f, "example.", dns.TypeTXT))
	f.Add(query(f, "1.0.1.28.in-addr.arpa.", dns.TypePTR))
	f.Fuzz(func(t *testing.T, data []byte) {
		reply := new(names).reply(data, maxDatagram, gatewaysAnswer)
		if err := new(dns.Message).Unpack(reply); reply != nil && err != nil || len(reply) > maxDatagram {
			t.Errorf("the reply is %x: %v", reply, err)
		}
	})
}
