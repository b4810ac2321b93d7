package e2e

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"devgate/internal/config"
	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// Each folder here holds what one version of devgate wrote. A folder is added, and never changed or removed.
const fixtures = "testdata/formats"

var newFixture = flag.String("fixture", "", "first write a folder of this name in "+fixtures)

const fixtureConfig = `state_dir: state
authorized_keys: authorized_keys
drain_timeout: 0
backends:
  local: {isolation: bubblewrap}
templates:
  default:
    backend: local
    warm: 0
    env: {FROM_TEMPLATE: "1.10"}
    network: {mode: proxy, allow: [private.localhost]}
    workspace:
      README: {content: "laid out\n"}
agents:
  default: {memory: true}
  careful: {approve: [exec_command]}
`

const (
	fixtureFiles = `mkdir src; echo kept >src/file; chmod 705 src/file; ln -s src/file link; ln src/file 'naïve name'; touch -d @1000000000 src/file`
	listFiles    = `cat README link; stat -c '%a %h %Y' 'naïve name'; readlink link`
	listedFiles  = "laid out\nkept\n705 2 1000000000\nsrc/file\n"
)

// fixtureRig takes from the environment all that differs between tests, so that a config is used as it was written.
func fixtureRig(t *testing.T, config string) *agentRig {
	testrig.Need(t, "tar", "curl")
	a := &agentRig{gateway: newGateway(t, onLocal), model: modeltest.New(t)}
	writeFile(t, a.path("config.yaml"), config)
	a.env = append(a.env, "DEVGATE_LISTEN="+loopback(a.port), "OPENAI_BASE_URL="+a.model.URL, "OPENAI_API_KEY="+modeltest.Key, "DEVGATE_MODEL=scripted")
	return a
}

func (a *agentRig) startAndLogIn() {
	a.start()
	a.agent, a.box = a.as(alice, "agent"), a.as(alice, "default")
}

func (a *agentRig) tar(args ...string) {
	a.t.Helper()
	finish(a.t, command(a.t, "tar", append([]string{"-C", a.dir}, args...)...)).ok()
}

func writeFixture(t *testing.T, name string) {
	dir, err := filepath.Abs(filepath.Join(fixtures, name))
	must(t, err)
	must(t, errors.Join(os.MkdirAll(fixtures, 0o755), os.Mkdir(dir, 0o755)))
	a := fixtureRig(t, fixtureConfig)
	a.startAndLogIn()
	a.box.ssh(fixtureFiles).ok()
	a.agent.ssh("snapshot create saved").ok()
	a.as(bob, "agent").ssh("box create --label team=red theirs").ok()
	a.agent.run(a.publicKey(stranger), "ssh", host, "key add").ok()
	setSecret(a.agent, siteToken, "api --host private.localhost").ok()
	a.model.Script(execCall("echo by the agent | tee made"), modeltest.Text("the first answer"),
		modeltest.Text("<notes>\n- a note\n</notes>\n<summary>\nLikes tabs.\n</summary>"))
	a.agent.ssh("run the first task").ok()
	wantPhrases(t, a.agent.ssh("memory show").ok(), "Likes tabs.")
	a.model.Script(execCall("echo approved >later"))
	a.agent.ssh("run --agent careful --conversation asking the second task").fails(4)
	a.agent.ssh("box stop").ok()
	a.as(bob, "agent").ssh("box stop theirs").ok()
	a.stop()

	a.operate("backup", filepath.Join(dir, "backup.tar.zst")).ok()
	writeFile(t, filepath.Join(dir, "snapshot.tar.zst"), readFile(t, a.glob("state/snapshots/*")[0]))
	writeFile(t, filepath.Join(dir, "config.yaml"), fixtureConfig)
	writeFile(t, filepath.Join(dir, "every-setting.yaml"), regexp.MustCompile(`(?m)^ *#.*\n|^\n`).ReplaceAllString(
		regexp.MustCompile(`(?m)^( *)#([a-z]|  )`).ReplaceAllString(readFile(t, "../config.example.yaml"), "$1$2"), ""))
	// What is left out is made again at a start, and is large or names this machine.
	a.tar("--owner=0", "--group=0", "--numeric-owner", "-czf", filepath.Join(dir, "gateway.tar.gz"), "--exclude=guests", "--exclude=links",
		"--exclude=ssl_*", "--exclude=reserve", "--exclude=ssh_config", "--exclude=devgate.db-*", "state", "keys", "authorized_keys")
	for _, name := range []string{"gateway.tar.gz", "backup.tar.zst"} {
		if all := finish(t, command(t, "tar", "-xOf", filepath.Join(dir, name))).ok(); strings.Contains(all, a.dir) {
			t.Errorf("%s holds a path of this machine", name)
		}
	}
}

func TestEveryVersionsStateSnapshotBackupAndConfigStillOpen(t *testing.T) {
	t.Parallel()
	if *newFixture != "" {
		t.Run("write", func(t *testing.T) { writeFixture(t, *newFixture) })
	}
	versions, err := os.ReadDir(fixtures)
	if err != nil || len(versions) == 0 {
		t.Fatalf("there are no fixtures: %v", err)
	}
	for _, version := range versions {
		dir, err := filepath.Abs(filepath.Join(fixtures, version.Name()))
		must(t, err)
		t.Run(version.Name()+"/config", func(t *testing.T) {
			_, err := config.Load(config.Flags{Config: filepath.Join(dir, "every-setting.yaml")}, func(name string) string {
				return map[bool]string{true: "/set"}[name == "HOME" || strings.HasSuffix(name, "KEY") || strings.HasSuffix(name, "ID") || strings.HasSuffix(name, "TOKEN")]
			})
			must(t, err)
		})
		// One after the other, since their boxes have the same ids.
		for _, from := range []string{"state", "backup"} {
			t.Run(version.Name()+"/"+from, func(t *testing.T) {
				a := fixtureRig(t, readFile(t, filepath.Join(dir, "config.yaml")))
				a.tar("-xf", filepath.Join(dir, "gateway.tar.gz"))
				pinned := readFile(t, a.path("state", "known_hosts"))
				if from == "backup" {
					for _, path := range a.glob("state", "*") {
						if filepath.Base(path) != "local" {
							must(t, os.RemoveAll(path))
						}
					}
					a.operate("restore", filepath.Join(dir, "backup.tar.zst")).ok()
				}
				wantFixtureWhole(t, a, dir)
				if readFile(t, a.path("state", "known_hosts")) != pinned {
					t.Error("the host key has changed")
				}
			})
		}
	}
}

func wantFixtureWhole(t *testing.T, a *agentRig, dir string) {
	s := startSite(t)
	a.env = append(a.env, "SSL_CERT_FILE="+s.certificate)
	a.startAndLogIn()
	wantPhrases(t, a.as(bob, "agent").ssh("box ls --label team=red").ok(), "theirs")
	a.as(stranger, "default").ssh(listFiles + "; cat made; echo $FROM_TEMPLATE").prints(listedFiles + "by the agent\n1.10\n")
	a.box.ssh("curl -fsS " + s.https("private") + "/seen").prints("token\n")
	wantPhrases(t, a.agent.ssh("memory show").ok(), "a note", "Likes tabs.")
	wantPhrases(t, a.agent.ssh("usage --since 5000w --json").ok(), `"input_tokens":400`)
	wantPhrases(t, a.agent.ssh("audit --since 5000w --json").ok(), "the first task")

	runs := decodeJSON[[]struct{ ID, Status string }](t, a.agent.ssh("runs ls --json").ok())
	if len(runs) != 2 || runs[0].Status != "waiting" || runs[1].Status != "completed" {
		t.Fatalf("the runs are %+v", runs)
	}
	wantPhrases(t, a.agent.ssh("runs attach --json "+runs[1].ID).ok(), "tee made", "the first answer")
	wantPhrases(t, a.agent.ssh("runs diff "+runs[1].ID).ok(), "+by the agent")
	a.model.Script(modeltest.Forever(modeltest.Text("<notes></notes>")))
	a.agent.ssh("runs approve " + runs[0].ID).ok()
	a.awaitFile("later")
	a.agent.ssh("run go on").ok()
	a.agent.ssh("run --conversation asking go on").ok()
	wantPhrases(t, a.agent.ssh("runs show --json last").ok(), `"agent":"careful"`)
	wantPhrases(t, fmt.Sprint(a.model.Requests()), "the first task", "tee made", "the first answer", "Likes tabs.")

	a.agent.run(readFile(t, filepath.Join(dir, "snapshot.tar.zst")), "ssh", host, "snapshot import imported").ok()
	for _, name := range []string{"saved", "imported"} {
		a.agent.ssh("box create --snapshot " + name + " " + name).ok()
		a.as(alice, name).ssh(listFiles).prints(listedFiles)
	}
}
