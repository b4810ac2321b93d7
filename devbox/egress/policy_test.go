package egress

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"devgate/internal/config/netrule"
)

// outcome returns the address that was dialled for a host, or the rule that refused it.
func (r *rig) outcome(t *testing.T, host string) string {
	r.resolved, r.dialled = nil, nil
	to, err := netrule.ParseTarget(host, 443)
	if err != nil {
		return "malformed"
	}
	conn, err := r.dial(t.Context(), to, tunnel)
	if len(r.resolved) > 1 {
		t.Errorf("%s was resolved %d times", host, len(r.resolved))
	}
	if refused, ok := errors.AsType[*refusal](err); ok {
		if len(r.dialled) > 0 || refused.rule == "unlisted" && len(r.resolved) > 0 {
			t.Errorf("%s is refused, but %v was resolved and %v dialled", host, r.resolved, r.dialled)
		}
		return refused.rule
	}
	if err != nil {
		return err.Error()
	}
	must(t, conn.Close())
	return strings.Join(r.dialled, " ")
}

func TestRulesHoldForEverySpelling(t *testing.T) {
	for allow, outcomes := range map[string]map[string]string{
		"*": {
			"93.184.215.14:443":        "example.com EXAMPLE.com. 93.184.215.14 1572394766 ::ffff:93.184.215.14 dual.example.com",
			"[64:ff9b::5db8:d70e]:443": "dns64.example.com",
			"loopback": "127.0.0.1 127.0.0.1. 127.1 2130706433 0177.0.0.1 0x7f000001 0X7F.1 0 0.0.0.0 :: [::1] ::ffff:127.0.0.1 ::ffff:7f00:1 " +
				"64:ff9b::7f00:1 2002:7f00:1:: localhost LOCALHOST. a.localhost mapped.example.com",
			"private":    "10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 fd00::1 012.1 2002:a00:1::1 mixed.example.com git.corp.example",
			"link-local": "169.254.1.1 fe80::1 64:ff9b::a9fe:101",
			"reserved":   "0.1.2.3 224.0.0.1 255.255.255.255 198.18.0.1 ff02::1 fec0::1 ::7f00:1 ::ffff:0:7f00:1 64:ff9b:1::1 2001::1",
			"gateway":    "93.184.215.99 self.example.com 64:ff9b::5db8:d763",
			"malformed":  "[fe80::1%eth0] ::1%lo 127.0.0.1.. 1.2.3.4.5 256.0.0.1 08.0.0.1 a..b ①.com \u212a.com a@example.com example.com:0 example.com:65536 example.com:ssh",

			"cannot reach missing.example:443: there is no such host": "missing.example",
		},
		"*.example.com:443 *.example": {
			"93.184.215.14:443": "www.example.com",
			"unlisted":          "example.com badexample.com www.example.com:22 93.184.215.14",
			"private":           "git.corp.example",
		},
		"* git.corp.example:22 127.0.0.1:8080 10.0.0.0/24": {
			"10.1.2.3:22": "git.corp.example:22", "127.0.0.1:8080": "127.1:8080", "10.0.0.7:443": "10.0.0.7",
			"private": "git.corp.example 10.1.2.3:22", "loopback": "127.0.0.1:8081 127.0.0.2:8080",
		},
	} {
		r := newRig(t, strings.Fields(allow)...)
		for want, hosts := range outcomes {
			for host := range strings.FieldsSeq(hosts) {
				if got := r.outcome(t, host); got != want {
					t.Errorf("under %s, %s gives %q, want %q", allow, host, got, want)
				}
			}
		}
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	r := newRig(t, "*")
	var last *far
	for range maxConnections {
		var err error
		last, err = r.dial(t.Context(), netrule.Target{Host: "example.com", Port: 443}, tunnel)
		must(t, err)
	}
	if got := r.outcome(t, "example.com"); got != "connections" {
		t.Errorf("one connection too many gives %q", got)
	}
	must(t, errors.Join(last.Close(), last.Close()))
	if got := r.outcome(t, "example.com"); got != "93.184.215.14:443" || r.open.Load() != maxConnections-1 {
		t.Errorf("after one is closed, the next gives %q, and %d are open", got, r.open.Load())
	}
}

func TestAFloodOfRefusalsIsCounted(t *testing.T) {
	r := newRig(t, "example.com")
	for i := range 1000 {
		r.outcome(t, "same.example")
		r.outcome(t, fmt.Sprint("host", i, ".example"))
	}
	r.outcome(t, "example.com")
	r.Close()
	log := r.audit.String()
	if lines := strings.Count(log, "\n"); lines != refusedLines+countedLines+2 {
		t.Errorf("the log has %d lines", lines)
	}
	for _, want := range []string{
		`host=same.example port=443 allowed=false rule=unlisted secret="" count=985`, `rule=various secret="" count=956`,
		"owner=alice thread=main box=b host=example.com port=443 allowed=true rule=example.com",
	} {
		if !strings.Contains(log, want) {
			t.Errorf("want %s in\n%s", want, log)
		}
	}
}
