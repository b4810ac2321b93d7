package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"devgate/internal/testing/testrig"
)

// putFiles writes files that anyone can read below the gateway's folder. A content of "-> TARGET" makes a link.
func (g *gateway) putFiles(files map[string]string) {
	g.t.Helper()
	for name, content := range files {
		must(g.t, os.MkdirAll(filepath.Dir(g.path(name)), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(g.t, os.Symlink(target, g.path(name)))
		} else {
			must(g.t, os.WriteFile(g.path(name), []byte(content), 0o644))
		}
	}
}

func (c *client) createFrom(manifest, words string) result {
	c.t.Helper()
	return c.run(manifest, "ssh", host, "box create --manifest - "+words)
}

func TestTheLayoutIsAppliedOnceAndNeverOverWork(t *testing.T) {
	t.Parallel()
	forEachBackend(t, func(t *testing.T, on target) {
		g := newGateway(t, on, `
grants: [{path: data}]
templates:
  default:
    user: dev
    env: {GREETING: hello}
    workspace:
      task.md: {content: "Review $(it).\n"}
      empty: {content: ""}
      bin/run: {content: "#!/bin/sh\necho ran\n", mode: "0750"}
      ./out/: {dir: true, mode: "0700"}
      samples: {local: ./data/samples}
      samples/a.txt: {content: "replaced\n"}
      one.txt: {local: data/other.txt, mode: "0600"}
    setup: ['echo "$GREETING $(id -un) $PWD $(cat one.txt)" >> setup.log']`)
		big := strings.Repeat("0123456789abcdef", 1<<17)
		g.putFiles(map[string]string{
			"data/samples/a.txt": "a\n", "data/samples/sub/odd \xff\nname": "odd\n", "data/samples/big": big, "data/samples/tool": "",
			"data/samples/sub/inside": "-> ../big", "data/samples/beside": "-> ../other.txt", "data/other.txt": "other\n",
		})
		must(t, os.Chmod(g.path("data/samples/tool"), os.ModeSetuid|0o755))
		g.start()
		box, agent := g.as(alice, "main"), g.as(alice, "agent+main")
		box.ssh(`cat task.md empty samples/a.txt samples/sub/odd* samples/beside setup.log; bin/run; readlink samples/sub/inside
			stat -c '%n %a %U %F' task.md bin bin/run out one.txt samples/tool samples/beside`).prints(
			"Review $(it).\nreplaced\nodd\nother\nhello dev /workspace other\nran\n../big\n" +
				"task.md 644 dev regular file\nbin 755 dev directory\nbin/run 750 dev regular file\nout 700 dev directory\n" +
				"one.txt 600 dev regular file\nsamples/tool 755 dev regular empty file\nsamples/beside 644 dev regular file\n")
		if box.ssh("cat samples/big").ok() != big {
			t.Error("the large file differs")
		}

		box.ssh("echo mine > task.md && rm -r out && echo changed > samples/beside").ok()
		for _, command := range []string{"box stop", "box create", "box rebuild"} {
			agent.ssh(command).ok()
		}
		box.ssh("cat task.md; test -e out || echo gone; wc -l < setup.log").prints("mine\ngone\n2\n")
		if got := readFile(t, g.path("data/other.txt")); got != "other\n" {
			t.Errorf("a write to the copy reached the source: %q", got)
		}
	})
}

func TestUsersAndOwnersOutlastARebuildWithAnotherUser(t *testing.T) {
	t.Parallel()
	g := startGateway(t, onDocker, `
templates:
  default:
    users: [{name: analyst, groups: [data, staff]}]
    workspace:
      out: {dir: true, owner: "analyst:data", mode: "2770"}
      out/note: {content: hi}
      mine: {content: hi}
  broken: {backend: docker, image: `+testrig.BusyboxImage+`, workspace: {out: {dir: true, owner: ghost}}}`)
	box, agent := g.as(alice, "main"), g.as(alice, "agent+main")
	const owners = "stat -c '%n %a %U %G' . mine out out/note"
	box.ssh(owners).prints(". 755 root root\nmine 644 root root\nout 2770 analyst data\nout/note 644 analyst data\n")
	agent.ssh("exec --user analyst id -Gn; touch out/new ~/own && ! touch mine").prints("analyst staff data\n")
	agent.ssh("box create --template broken other").fails(1, `entry "out"`, "no user ghost")

	g.stop()
	g.configure("templates: {default: {user: dev, users: [{name: first}, {name: analyst, groups: [data]}]}}")
	g.start()
	agent.ssh("box rebuild").ok()
	box.ssh("id -un; echo more >> mine; stat -c '%n %U %G' . mine out").prints("dev\n. dev dev\nmine dev dev\nout analyst data\n")
}

// makeRepository returns a bare repository and its first commit. Its file `which` names the commit that is checked out.
func makeRepository(t *testing.T, dir string) (first string) {
	t.Helper()
	testrig.Need(t, "git")
	script := command(t, "sh", "-ec", `
		git init -q -b main work; cd work; mkdir server; echo app > server/app; ln -s /etc outside
		commit() { echo "$1" > which; git add .; git commit -qm "$1"; }
		commit first; git rev-parse HEAD; commit tagged; git tag -a v1 -m v1
		git checkout -qb 'fix/$(x);y'; commit branch; git checkout -q --detach; commit pull; git update-ref refs/pull/1/head HEAD
		git checkout -q main; commit main
		git bundle create -q ../app.bundle HEAD main; git clone -q --mirror . ../app.git; git -C ../app.git update-server-info`)
	script.Dir, script.Env = dir, []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=t", "GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=t", "GIT_COMMITTER_EMAIL=t@example.com",
	}
	return strings.TrimSpace(finish(t, script).ok())
}

func TestClonesTakeABranchATagACommitOrAFolder(t *testing.T) {
	t.Parallel()
	forEachBackend(t, func(t *testing.T, on target) {
		g := newGateway(t, on, "grants: [{path: data}]")
		must(t, os.Mkdir(g.path("data"), 0o755))
		first := makeRepository(t, g.path("data"))
		g.start()
		agent := g.as(alice, "agent+main")
		agent.createFrom(`workspace:
  z/app.git: {local: data/app.git}
  z/app.bundle: {local: data/app.bundle}
  bundle: {git: z/app.bundle}
  bundle/added: {content: "added\n"}
  main: {git: z/app.git, ref: main}
  branch: {git: z/app.git, ref: "fix/$(x);y"}
  tag: {git: z/app.git, ref: v1}
  commit: {git: z/app.git, ref: "`+first[:12]+`"}
  pull: {git: z/app.git, ref: refs/pull/1/head}
  deep/part: {git: z/app.git, subpath: server/}`, "").ok()
		g.as(alice, "main").ssh(`cat bundle/added; for d in bundle main branch tag commit pull; do cat $d/which; done
			ls -A deep/part; git -C branch branch --show-current; git -C main status --short; ls -A | grep -c clone; true`).prints(
			"added\nmain\nmain\nbranch\ntagged\nfirst\npull\napp\nfix/$(x);y\n0\n")

		for entries, want := range map[string]string{
			"r: {git: a, ref: nope}":                   `no branch, tag or commit "nope"`,
			"r: {git: a, subpath: outside/passwd}":     `no folder or file "outside/passwd"`,
			"r: {git: 'ext::touch ran'}":               "not allowed",
			"r: {git: a}, r/outside/file: {dir: true}": `entry "r/outside/file"`,
		} {
			agent.createFrom("workspace: {a: {local: data/app.git}, "+entries+"}", "other").fails(1, want)
		}
	})
}

func TestACloneNeverAsksForAPasswordOrShowsOne(t *testing.T) {
	t.Parallel()
	dir := testrig.TempDir(t)
	makeRepository(t, dir)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "s3cret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(dir)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	g := startGateway(t, onLocal, "templates: {default: {network: {allow: [127.0.0.1]}}}")
	agent := g.as(alice, "agent+main")
	manifest := func(user, name string) string {
		return fmt.Sprintf("workspace: {repo: {git: 'http://%s%s/%s'}}", user, server.Listener.Addr(), name)
	}
	agent.createFrom(manifest("", "app.git"), "").fails(1, "terminal prompts disabled")
	missing := agent.createFrom(manifest("me:s3cret@", "missing.git"), "")
	missing.fails(1, "cloning http://127.0.0.1", "git cannot clone it")
	if strings.Contains(missing.stderr+g.log(), "s3cret") {
		t.Errorf("the password shows in the log or in %v", missing)
	}
	agent.createFrom(manifest("me:s3cret@", "app.git"), "").ok()
	agent.ssh("exec cat repo/which").prints("main\n")
}

func TestAFailedSetupShowsItsOutputAndLeavesNothing(t *testing.T) {
	t.Parallel()
	forEachBackend(t, func(t *testing.T, on target) {
		g := newGateway(t, on)
		label := g.gatewayLabel()
		g.start()
		agent := g.as(alice, "agent+main")
		agent.createFrom(`{workspace: {a: {content: x}}, setup: ["echo no compiler >&2; echo ::error::x; exit 7", "echo never"]}`, "").
			fails(1, "no compiler", `  \::error::x`, "status 7")
		wantBoxes(agent, "")
		g.awaitNoLeaks(on, label)
	})
}

func TestALoginDuringSetupWaitsAndSeesItsProgress(t *testing.T) {
	t.Parallel()
	g := newGateway(t, onLocal, `
grants: [{path: data}]
templates: {default: {workspace: {data: {bind: data}}, setup: ["echo waiting; until test -e data/go; do sleep 0.05; done; echo once >> log"]}}`)
	g.putFiles(map[string]string{"data/a": ""})
	g.start()
	box := g.as(alice, "main")
	ended := make(chan error)
	for _, name := range []string{"first", "second"} {
		output, err := os.Create(g.path(name))
		must(t, err)
		defer output.Close()
		login := box.command("ssh", host, "cat log")
		login.Stdout, login.Stderr = output, output
		go func() { ended <- login.Run() }()
		testrig.Eventually(t, "the "+name+" login to see the setup", func() bool { return strings.Contains(readFile(t, g.path(name)), "  waiting\n") })
	}
	g.putFiles(map[string]string{"data/go": ""})
	must(t, <-ended)
	must(t, <-ended)
	for _, name := range []string{"first", "second"} {
		if got := readFile(t, g.path(name)); !strings.HasSuffix(got, "  waiting\nonce\n") {
			t.Errorf("the %s login got %q", name, got)
		}
	}
}

func TestAManifestIsLaidOverTodaysTemplateAndNeverWidensIt(t *testing.T) {
	t.Parallel()
	g := newGateway(t, onDocker, `
grants: [{path: data}, {path: bobs, owners: ["b*"]}]
templates:
  default:
    user: dev
    images: ["devgate-test/busy*"]
    env: {A: template, B: template, TOKEN: s3cret}
    workspace: {kept: {content: "kept\n"}, swapped: {content: "template\n"}}
    setup: ["echo template > order"]`)
	g.putFiles(map[string]string{"data/leaky/link": "-> ../../bobs/file", "data/out": "-> ../bobs", "bobs/file": "bob's\n"})
	g.start()
	agent := g.as(alice, "agent+main")
	for _, refusal := range []struct {
		manifest string
		status   int
		want     string
	}{
		{"env: {}\nuser: root", 2, "manifest:2: user: unknown key"},
		{"workspace:\n  ../up: {dir: true}", 2, `manifest:2: workspace.../up: "../up" contains ".."`},
		{"workspace: {/etc/x: {dir: true}}", 2, `"/etc/x" is absolute`},
		{strings.Repeat("#", 1<<20+1), 2, "limit of 1MiB"},
		{"image: " + testrig.SSHDImage, 1, "is not allowed; the template allows: devgate-test/busy*"},
		{"workspace: {x: {content: '', owner: root}}", 1, `"root" is not among`},
		{"workspace: {x: {local: bobs/file}}", 1, `"bobs/file" is outside your grants`},
		{"workspace: {x: {bind: data/../bobs}}", 1, `"data/../bobs" is outside your grants`},
		{"workspace: {x: {local: ~/proj}}", 1, `"~/proj" is outside your grants`},
		{"workspace: {x: {local: data/nope}}", 1, `"data/nope": the gateway cannot read`},
		{"image: devgate-test/busyBox", 1, "correct the manifest's image"},
		{"workspace: {x: {local: data/out/file}}", 1, `data/out" leaves its grant`},
		{"workspace: {x: {bind: data/out}}", 1, `data/out" leaves its grant`},
		{"workspace: {x: {local: data/leaky}}", 1, `data/leaky/link" leaves its grant`},
		{"{image: " + testrig.BusyboxImage + ", workspace: {x: {git: x.bundle}}}", 1, "this box has no git"},
	} {
		agent.createFrom(refusal.manifest, "").fails(refusal.status, refusal.want)
	}
	agent.ssh("box create --manifest m.yaml").fails(2, "--manifest -")
	agent.ssh("box ls --json").prints("[]\n")

	bobs := g.as(bob, "agent+main")
	bobs.createFrom(`{"image": "`+testrig.BusyboxImage+`", "env": {"B": "\ud83d\ude00"}, "setup": ["echo manifest >> order"],
	"workspace": {"swapped": {"local": "bobs\/file"}}}`, "").ok()
	const look = "exec echo $A $B; cat kept swapped order; test -e /bin/busybox"
	bobs.ssh(look).prints("template 😀\nkept\nbob's\ntemplate\nmanifest\n")
	bobs.createFrom("env: {B: again}", "").fails(0, "it is unchanged")

	listing := bobs.ssh("templates --json").ok()
	var templates []struct {
		Name, Backend string
		Images        []string
		Workspace     map[string]string
		Grants        []struct{ Path string }
	}
	must(t, json.Unmarshal([]byte(listing), &templates))
	want := fmt.Sprintf("[{default docker [devgate-test/busy*] map[kept:content swapped:content] [{%s} {%s}]}]", g.path("data"), g.path("bobs"))
	if got := fmt.Sprint(templates); got != want || strings.Contains(listing, "s3cret") {
		t.Errorf("got %s, want %s and no variable", listing, want)
	}
	if table := agent.ssh("templates").ok(); !strings.Contains(table, "kept, swapped") || strings.Contains(table, "bobs") {
		t.Errorf("alice's templates are\n%s", table)
	}

	g.stop()
	g.configure(`{grants: [{path: typo}, {path: bobs}], backends: {odd: {type: docker, runtime: runcs}}, templates: {default: {env: {A: today}},
		odd: {backend: odd, image: ` + testrig.BusyboxImage + `}, wrong: {backend: local, workspace: {a: {local: typo/a}, b: {bind: bobs/file}}}}}`)
	g.start()
	testrig.Eventually(t, "the start-up message", func() bool { return strings.Contains(g.log(), "Try it") })
	wantPhrases(t, g.log(), fmt.Sprintf("a grant's path is %q", g.path("typo")), `template wrong cannot make boxes yet: the source of "a"`, "not a folder")
	agent.ssh("box create --template odd").fails(255, `no runtime "runcs"`, "backends.odd.runtime")
	bobs.ssh("box rebuild").ok()
	bobs.ssh(look).prints("today 😀\nkept\nbob's\ntemplate\nmanifest\n")
}

func TestATemplateThatItsBackendCannotServeStopsTheStart(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		"templates: {default: {users: [{name: a}]}}":                                                                           "remove users",
		"templates: {default: {workspace: {a: {dir: true, owner: ops}}}}":                                                      `remove the owner of "a"`,
		"{backends: {local: {isolation: none}}, grants: [{path: home}], templates: {default: {workspace: {a: {bind: home}}}}}": `cannot mount the bind "a"`,
	} {
		g := newGateway(t, onLocal, config)
		g.run(g.args...).fails(1, want)
	}
}
