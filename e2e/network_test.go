package e2e

import (
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestBoxesReachWhatTheirTemplateNames(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "curl", "python3", "socat")
	s, machine := startSite(t), testrig.StartMachine(t)
	_, sshPort, _ := net.SplitHostPort(machine.Address)
	forEachTarget(t, func(t *testing.T, on target) {
		g := s.gatewayFor(t, on, fmt.Sprintf(`templates: {default: {workspace: {app: {git: "%s/git/app.git"}}, setup: ["curl -fsSO %[1]s/hello"]}}`, s.http("public")))
		if on == onDockerExec { // the guest, which is root, must find this user's stderr
			g.configure("templates: {default: {user: dev}}")
		}
		g.start()
		box := g.as(alice, "main")
		box.run(readFile(t, s.certificate), "ssh", host, "cat >site.pem; cat app/README hello; tail -n +3 /proc/net/dev | cut -d: -f1 | xargs").
			prints("cloned\nhello\nlo\n")
		// The site's own certificate shows that nothing is intercepted.
		box.ssh(fmt.Sprintf(`set -e; curl -fsS --cacert site.pem --capath /none %[1]s/large | wc -c
			curl -fsS -x socks5h://127.0.0.1:61080 %[2]s/hello
			git -c http.sslCAInfo=site.pem clone -q %[1]s/git/app.git secure; cat secure/README`, s.https("public"), s.http("public"))).
			prints("8388608\nhello\ncloned\n")
		box.run(readFile(t, machine.IdentityFile), "ssh", host, fmt.Sprintf(`set -e; umask 077; mkdir .ssh; cat >.ssh/id_ed25519
			echo StrictHostKeyChecking accept-new >.ssh/config
			git clone -q ssh://%s@public.localhost:%s%s over-ssh; cat over-ssh/README`, machine.User, sshPort, s.repository)).prints("cloned\n")

		const unlisted = " is refused: nothing in the box listens there, and as for the gateway's machine, no rule in network.allow of template default covers it"
		box.ssh("curl -sS "+s.https("unlisted")).fails(56, fmt.Sprint("unlisted.localhost:", s.tlsPort, unlisted))
		wantPhrases(t, box.run("", "ssh", "-tt", host, "curl -s "+s.https("unlisted")+"; true").ok(), unlisted)
		box.ssh("git ls-remote "+s.https("unlisted")).fails(128, unlisted)
		box.ssh("ssh -p "+sshPort+" unlisted.localhost").fails(255, "unlisted.localhost:"+sshPort+unlisted)
		wantPhrases(t, box.ssh("curl -s "+s.http("unlisted")).ok(), unlisted)

		// The port is the site's on the gateway, and the user's in the box.
		box.ssh(fmt.Sprintf(`socat TCP-LISTEN:%d,fork,reuseaddr SYSTEM:'sed -n /^.$/q; echo HTTP/1.0 200 OK; echo; echo mine' >/dev/null 2>&1 &
			until curl -fs 127.0.0.1:%[1]d; do sleep 0.05; done; curl -fsS localhost:%[1]d; curl -fsS --noproxy '' 127.0.0.1:%[1]d; kill $!`, s.plainPort)).
			prints("mine\nmine\nmine\n")
		request := "GET /hello HTTP/1.0\r\n\r\n"
		wantPhrases(t, box.run(request, "ssh", "-W", fmt.Sprint("public.localhost:", s.plainPort), host).ok(), "hello")
		box.run(request, "ssh", "-W", loopback(s.plainPort), host).fails(255, "forwarding failed")

		// A request that is made while the gateway is down is served after its start, with nobody logged in.
		witness := freePort()
		visits := serveOnHost(t, "tcp", loopback(witness))
		box.ssh(fmt.Sprintf(`(while curl -fsm 1 %s/hello; do sleep 0.05; done; until curl -sp other.localhost:%d --http0.9; do sleep 0.05; done) >/dev/null 2>&1 &`,
			s.http("public"), witness)).ok()
		g.kill()
		g.configure("templates: {default: {network: {allow: [other.localhost, new.localhost]}}}")
		g.start()
		testrig.Eventually(t, "the box's own request", func() bool { return visits.Load() > 0 })
		box.ssh("curl -fsS "+s.http("public")).fails(22, "no rule in network.allow")
		box.ssh("curl -fsS "+s.http("new")).fails(22, "`box rebuild` takes today's")

		g.configure("templates: {default: {network: {mode: none, allow: null}}}")
		must(t, g.cmd.Process.Signal(syscall.SIGHUP))
		testrig.Eventually(t, "the reload", func() bool { return strings.Contains(g.log(), "config reloaded") })
		box.ssh("curl -fsS "+s.http("other")).fails(22, "now has the network mode none")
		wantPhrases(t, g.as(alice, "agent").ssh("audit --json").ok(), `"host":"unlisted.localhost"`, `"rule":"unlisted"`, `"rule":"other.localhost"`)
	})
}

func TestProxyIsTheDefaultWhereTheBackendCanIsolate(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	g := startGateway(t, onLocal, "{backends: {bare: {type: local, isolation: none}}, templates: {bare: {backend: bare}}}")
	wantPhrases(t, g.log(), "proxy to every public address", "template bare has the network mode open")
	wantPhrases(t, g.as(alice, "agent").ssh("templates --json").ok(), `"network":{"mode":"open"}`, `"network":{"mode":"proxy","allow":["*"]}`)
	g.as(alice, "main").ssh("curl -fsS --noproxy '' "+s.http("public")).fails(22, "127.0.0.1 is a loopback address, and the rule '*' covers only public hosts")
	g.stop()
	g.configure("templates: {bare: {network: {mode: proxy}}}")
	g.run(g.args...).fails(1, "template bare", "behind the proxy; use the mode open")
}
