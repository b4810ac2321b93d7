package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestAReloadKeepsTemplatesOnAnEngineThatIsDown(t *testing.T) {
	t.Parallel()
	engine := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"Os": "linux", "Arch": %q, "Architecture": %[1]q}`, runtime.GOARCH)
	}))
	defer engine.Close()
	g := startGateway(t, onLocal, fmt.Sprintf("{backends: {docker: {host: 'tcp://%s'}}, templates: {default: {backend: null}}}", engine.Listener.Addr()))
	wantPhrases(t, g.offered("Backend.*"), "docker")
	engine.Close()
	if !g.reload("templates: {added: {user: dev}}") {
		t.Fatal("the reload is refused")
	}
	if listed := g.as(alice, "agent").ssh("templates --json").ok(); strings.Count(listed, `"backend":"docker"`) != 2 {
		t.Errorf("a template has left its engine: %s", listed)
	}
}

func TestARenamedTemplateStillNarrowsItsBoxes(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	g := startGateway(t, onLocal, "templates: {old: {backend: local, network: {allow: [public.localhost, other.localhost]}}}")
	g.as(alice, "agent").ssh("box create --template old main").ok()
	narrowed := func() {
		t.Helper()
		g.as(alice, "main").ssh(fmt.Sprintf("curl -fsS %s/hello && curl -fsS %s/hello", s.http("public"), s.http("other"))).
			fails(22, "other.localhost", "no rule in network.allow")
	}
	g.reload("templates: {old: {network: {allow: [public.localhost]}}}")
	g.reload("templates: {old: null, new: {backend: local, network: {allow: [public.localhost]}}}")
	narrowed()
	g.kill()
	g.start()
	narrowed()
}

func TestSecretsEndWithTheirOwnersLastKey(t *testing.T) {
	t.Parallel()
	s := startSite(t)
	g := s.gatewayFor(t, onLocal)
	g.start()
	setSecret(g.as(bob, "agent"), siteToken, "api --host private.localhost").ok()
	g.as(bob, "main").ssh("true").ok()
	// The admin's command stands for a process that bob left running.
	ask := func() result {
		return g.as(admin, "agent+main").ssh("exec --owner bob curl -fsSk " + s.https("private") + "/seen")
	}
	ask().prints("token\n")
	writeFile(t, g.path("authorized_keys"), strings.Replace(g.authorizedKeys(), `owner="bob" `+g.publicKey(bob), "", 1))
	testrig.Eventually(t, "bob's key to be gone", func() bool { return g.as(bob, "agent").ssh("whoami").status != 0 })
	ask().prints("no token\n")
	writeFile(t, g.path("authorized_keys"), g.authorizedKeys())
	ask().prints("token\n")
}

func TestAConfigThatWouldLeakIsRefusedWithTheFix(t *testing.T) {
	t.Parallel()
	g := newGateway(t, onLocal, `{grants: [{path: data, write: true}], templates: {default: {workspace: {app: {git: "https://me:swordfish@git.localhost/app"}}}}}`)
	refusal := g.run("doctor", "--config", "config.yaml")
	if said := refusal.stdout + refusal.stderr; refusal.status != 1 || strings.Contains(said, "swordfish") {
		t.Errorf("got %v", refusal)
	} else {
		wantPhrases(t, said, "add owners", "add it under secrets")
	}
}

func TestABoxCannotGiveOrdersToTheHostsGit(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "git")
	forEachBackend(t, func(t *testing.T, on target) {
		g := newGateway(t, on)
		g.stock("", `git init -q project && cd project && echo old >file && git add file && git -c user.name=a -c user.email=a@b commit -qm first &&
			git config core.hooksPath tools/hooks && git init -q --separate-git-dir .git/inner inner`).ok()
		giveAway(t, g.path("project"))
		g.args = append(g.args, "--bind", "project")
		g.start()
		box, agent := g.as(alice, "main"), g.as(alice, "agent+main")
		guarded := func() {
			t.Helper()
			box.ssh(`cd project; for act in 'touch .git/hooks/pre-commit' 'git config core.fsmonitor x' 'touch .git/commondir' 'git add file' 'mv .git old' \
				'ln .git/config c' 'touch tools/hooks/pre-push' 'mv tools old' 'touch inner/.git' 'rm inner/.git' 'mv inner old'; do
				! $act 2>/dev/null || echo "$act"; done`).prints("")
		}
		guarded()
		box.ssh("cd project && echo new | tee file tools/a >inner/b && git status --short file && git log --format=%s").prints(" M file\nfirst\n")

		// A repository that comes while the box runs does not end it, and is guarded from its next start.
		box.ssh("git init -q project/later; " + startEcho).ok()
		g.kill()
		g.start()
		box.ssh(askEcho).prints("echo hello\n")
		agent.ssh("box stop").ok()
		if on != onLocal {
			agent.ssh("box start").fails(255, "git repositories", "box rebuild")
			agent.ssh("box rebuild").ok()
		}
		box.ssh("touch project/later/.git/hooks/a").fails(1, "Read-only")
		agent.ssh("box stop").ok()
		guarded()
		agent.createFrom("workspace: {h: {bind: project/.git/hooks}}", "--thread other").fails(1, "part of a git directory")
	})
}
