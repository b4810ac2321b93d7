package e2e

import (
	"encoding/base64"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestSecretsReachTheirHostAndNothingElse(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "curl", "zstd")
	s := startSite(t)
	g := s.gatewayFor(t, onLocal, "secrets: {team: {host: team.localhost, header: X-Key, value_env: TEAM_KEY, owners: [bob]}}")
	g.run(g.args...).fails(1, `secret "team": the value is empty`)
	g.env = append(g.env, "TEAM_KEY="+siteToken)
	g.start()
	agent, box := g.as(alice, "agent"), g.as(alice, "default")
	private := s.https("private")
	box.run(readFile(t, s.certificate), "ssh", host, `cat - "$SSL_CERT_FILE" >both.pem`).ok()
	curl := func(arguments string) result { return box.ssh("curl -fsS --cacert both.pem " + arguments) }
	curl(private + "/seen").prints("no token\n")

	setSecret(agent, siteToken, "x").fails(2, "add --host")
	setSecret(agent, siteToken, "x --host https://a.example/").fails(2, "without a scheme")
	setSecret(agent, siteToken, "x --host a.example --header Host").fails(2, "cannot carry a secret")
	setSecret(agent, siteToken+"\nX-More: 1", "x --host a.example").fails(2, "several lines")
	setSecret(agent, strings.Repeat("x", 17<<10), "x --host a.example").fails(2, "limit of 16KiB")
	setSecret(agent, "", "x --host a.example").fails(2, "empty")
	setSecret(agent, siteToken+"\n", "api --host Private.localhost.").ok()
	setSecret(agent, siteToken, "twin --host private.localhost").fails(1, "the secret api fills the header Authorization")
	setSecret(agent, siteToken, "misnamed --host misnamed.localhost").ok()
	wantPhrases(t, agent.ssh("secret ls --json").ok(), `{"owner":"alice","name":"api","host":"private.localhost","kind":"bearer","source":"owner"`)

	box.ssh("curl -fsS -H 'Authorization: Bearer placeholder' " + private + "/seen " + private + "/seen").prints("token\ntoken\n")
	curl("-x socks5h://127.0.0.1:61080 " + private + "/seen").prints("token\n")
	curl(private + "/private/large | wc -c").prints("8388608\n")
	curl("-L " + private + "/redirect?to=" + s.https("other") + "/seen").prints("no token\n")
	curl(s.http("private") + "/seen").prints("no token\n")
	curl("-X TRACE " + private + "/seen").prints("no token\n")
	curl(s.https("team") + "/seen").prints("no token\n")
	curl("-H 'Host: other.localhost' "+private+"/seen").fails(22, "the request names another host")
	curl(fmt.Sprintf("--connect-to ::private.localhost:%d %s/seen", s.tlsPort, s.https("other"))).fails(35, "the TLS handshake names another host")
	curl(s.https("misnamed")+"/seen").fails(22, "certificate is valid for")
	stars := "Bearer " + strings.Repeat("*", len(siteToken))
	wantPhrases(t, curl("-i --http1.1 "+private+"/echo | tee echoed").ok(), "Echo: "+stars, "\n"+stars)
	wantPhrases(t, curl("-i --http2 "+private+"/echo | tee -a echoed").ok(), "HTTP/2 200", "echo: "+stars, "\n"+stars)

	g.as(bob, "main").ssh("curl -fsSk " + private + "/seen; curl -fsS " + s.https("team") + "/seen").prints("no token\ntoken\n")
	wantPhrases(t, g.as(bob, "agent").ssh("secret ls").ok(), "header X-Key", "in the config")
	wantPhrases(t, g.as(admin, "agent").ssh("secret ls --all --json").ok(), `"owner":"alice","name":"api"`, `"owner":"bob","name":"team"`)
	g.as(bob, "agent").ssh("secret rm team").fails(1, "only its operator")
	g.as(bob, "agent").ssh("secret rm api").fails(1, "you have no secret api")

	setSecret(agent, siteToken, "api --host private.localhost --basic "+siteUser).ok()
	g.kill()
	g.start()
	manifest := fmt.Sprintf(`workspace: {app: {git: "%s/private/git/app.git"}}`, private)
	agent.run(manifest, "ssh", host, "box create cloned --manifest -").ok()
	g.as(alice, "cloned").ssh("cat app/README; git -C app fetch; curl -fsS " + private + "/echo >echoed; env >env").prints("cloned\n")

	agent.ssh("snapshot create --thread cloned saved").ok()
	places := map[string]string{
		"the snapshot": agent.run("", "sh", "-c", "ssh box snapshot export saved | zstd -d").ok(),
		"the log":      g.log(), "the listing": agent.ssh("secret ls").ok() + agent.ssh("secret ls --json").ok(),
		"the audit log": agent.ssh("audit --json").ok(),
	}
	wantPhrases(t, places["the snapshot"], "Basic ****")
	wantPhrases(t, places["the audit log"], `"secret":"api"`, `"rule":"mismatch"`)
	must(t, filepath.WalkDir(g.path("state"), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			places[path] = readFile(t, path)
		}
		return err
	}))
	for place, text := range places {
		if strings.Contains(text, siteToken) || strings.Contains(text, base64.RawStdEncoding.EncodeToString([]byte(siteUser+":"+siteToken))) {
			t.Errorf("%s has the secret", place)
		}
	}

	agent.ssh("secret rm api").ok()
	curl(private + "/seen").prints("no token\n")

	agent.run("x", "ssh", host, "secret set slip --host private.localhost --basic me:"+siteToken).fails(2)
	agent.run("Bearer x", "ssh", host, "secret set slip --host private.localhost").fails(2, "the token alone")
	typed := agent.run(siteToken+"x\x7f\r", "ssh", "-tt", host, "secret set typed --host private.localhost").ok()
	if strings.Contains(typed, siteToken) {
		t.Errorf("the terminal shows %q", typed)
	}
	curl(private + "/seen").prints("token\n")
	agent.ssh("secret rm typed").ok()
	curl(private + "/seen").prints("no token\n")
}

// Each tool has its own ways to find a proxy and to trust an authority. The box starts before there is a secret.
func TestToolsNeedNoSetUp(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	check := func(t *testing.T, g *gateway, scripts map[string][2]string) {
		g.start()
		box := g.as(alice, "main")
		box.ssh("true").ok()
		setSecret(g.as(alice, "agent"), siteToken, "api --host private.localhost").ok()
		for tool, script := range scripts {
			for _, url := range []string{s.http("public"), s.https("private") + "/private"} {
				if got := box.ssh(`set -e; cd "$(mktemp -d)"; url=` + url + "; " + script[0]); got.status != 0 || got.stdout != script[1] {
					t.Errorf("%s: want %q from %v", tool, script[1], got)
				}
			}
		}
	}
	curl, git := [2]string{"curl -fsS $url/hello", "hello\n"}, [2]string{"git clone -q $url/git/app.git; cat app/README", "cloned\n"}
	wget := [2]string{"wget -qO- $url/hello", "hello\n"}
	t.Run("local", func(t *testing.T) {
		t.Parallel()
		testrig.Need(t, "curl", "wget", "/usr/bin/npm", "/usr/bin/pip3", "go")
		root := strings.TrimSpace(finish(t, command(t, "go", "env", "GOROOT")).ok())
		check(t, s.gatewayFor(t, onLocal, fmt.Sprintf("{grants: [{path: %q, owners: [alice]}], templates: {default: {workspace: {go: {bind: %[1]q}}}}}", root)),
			map[string][2]string{
				"curl": curl, "wget": wget, "git": git,
				"pip": {"/usr/bin/pip3 install -q --no-cache-dir --disable-pip-version-check --trusted-host public.localhost --target . --index-url $url/simple tiny; python3 tiny.py", "from pip\n"},
				"npm": {"npm install --silent --no-audit --no-update-notifier --cache cache --prefix . --registry $url/npm tiny; ls node_modules", "tiny\n"},
				"go": {"GOPROXY=$url/go GOSUMDB=off GOPATH=$PWD GOFLAGS=-modcacherw ~/go/bin/go mod download example.com/tiny@v1.0.0; ls pkg/mod/example.com",
					"tiny@v1.0.0\n"},
			})
	})
	t.Run("debian", func(t *testing.T) {
		t.Parallel()
		check(t, s.gatewayFor(t, onDocker), map[string][2]string{
			"curl": curl, "git": git,
			"apt": {`echo "deb [trusted=yes] $url/apt ./" >/etc/apt/sources.list; rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/99mmdebstrap
				apt-get -qq update; apt-cache show tiny | grep ^Version`, "Version: 1.0\n"},
			"su":                     {`su - root -c "curl -fsS $url/hello"`, "hello\n"},
			"update-ca-certificates": {`[ "${url%%:*}" = http ] || update-ca-certificates >/dev/null; curl -fsS $url/hello`, "hello\n"},
		})
	})
	t.Run("busybox", func(t *testing.T) {
		t.Parallel()
		check(t, s.gatewayFor(t, onDocker, "templates: {default: {image: "+testrig.BusyboxImage+"}}"), map[string][2]string{"wget": wget})
	})
}
