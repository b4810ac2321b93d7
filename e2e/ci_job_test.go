package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"go.yaml.in/yaml/v3"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

// A ciJob runs the scripts of examples/ci-fix/agent.yml as GitHub's runner would.
type ciJob struct {
	t        *testing.T
	steps    []ciStep
	checkout *client
	temp     string
	// values holds what each ${{ }} stands for.
	values map[string]string
	// during is called while the step of its name runs.
	during map[string]func(*exec.Cmd)

	failed    string // the first step that did
	cancelled bool
	log       string
}

type ciStep struct {
	Name, If, Run string
	Env           map[string]string
}

const ciThread = "ci-4711-2"

func newCIJob(t *testing.T, a *agentRig, task string) *ciJob {
	t.Helper()
	var workflow struct {
		Jobs struct{ Agent struct{ Steps []ciStep } }
	}
	must(t, yaml.Unmarshal([]byte(readFile(t, example(t, "ci-fix/agent.yml"))), &workflow))
	hostKey := regexp.MustCompile(`"host_key":"(.*?)"`).FindStringSubmatch(a.agent.ssh("ssh-config --json").ok())[1]
	j := &ciJob{
		t: t, steps: workflow.Jobs.Agent.Steps, checkout: newClient(t, a.agent.endpoint), temp: testrig.TempDir(t),
		values: map[string]string{
			"${{ vars.DEVGATE_HOST }}": "127.0.0.1", "${{ vars.DEVGATE_PORT }}": strconv.Itoa(a.port),
			"${{ vars.DEVGATE_HOST_KEY }}": hostKey, "${{ inputs.task }}": task,
			"${{ secrets.DEVGATE_KEY }}": strings.TrimSpace(readFile(t, a.path("keys", alice))),
		},
	}
	writeFile(t, filepath.Join(j.checkout.dir, "Makefile"), "test:\n\ttest \"$$(sh sum.sh 2 3)\" = 5\n")
	writeFile(t, filepath.Join(j.checkout.dir, "sum.sh"), "echo $(($1 - $2))\n")
	j.checkout.run("", "sh", "-c", "git init -q && git add . && git -c user.name=ci -c user.email=ci@example.com commit -qm start").ok()
	return j
}

func (j *ciJob) run() {
	for _, step := range j.steps {
		runs, known := map[string]bool{
			"": j.failed == "" && !j.cancelled, "${{ !cancelled() }}": !j.cancelled, "always()": true,
		}[step.If]
		if !known || strings.Contains(step.Run, "${{") {
			j.t.Fatalf("the step %q has an unknown condition, or an expression in its script", step.Name)
		}
		if runs && step.Run != "" {
			j.runStep(step)
		}
	}
}

func (j *ciJob) runStep(step ciStep) {
	script := filepath.Join(j.temp, "step.sh")
	writeFile(j.t, script, step.Run)
	cmd := command(j.t, "bash", "--noprofile", "--norc", "-eo", "pipefail", script)
	cmd.Dir = j.checkout.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "RUNNER_TEMP=" + j.temp, "GITHUB_RUN_ID=4711", "GITHUB_RUN_ATTEMPT=2"}
	for name, expression := range step.Env {
		cmd.Env = append(cmd.Env, name+"="+j.values[expression])
	}
	var log liveOutput
	cmd.Stdout, cmd.Stderr = &log, &log
	must(j.t, cmd.Start())
	if during := j.during[step.Name]; during != nil {
		during(cmd)
	}
	if cmd.Wait() != nil && j.failed == "" {
		j.failed = step.Name
	}
	j.log += log.String()
}

func (j *ciJob) wantFailed(step string) {
	j.t.Helper()
	if j.failed != step {
		j.t.Fatalf("want the failed step to be %q, not %q:\n%s", step, j.failed, j.log)
	}
}

func (j *ciJob) result(name string) string { return filepath.Join(j.temp, "result", name) }

func TestExampleOfACIFix(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "bash", "git", "make", "tar")
	a := startAgentRig(t, onLocal, "chat")
	wantNoBox := func() { a.agent.ssh("box ls --json").prints("[]\n") }

	t.Run("passes", func(t *testing.T) {
		const task = "--fix Bob's \"sum\" -- $(touch ran) `touch ran`;\nthanks"
		a.model.Script(modeltest.Text("Nothing to do."), execCall("git log -1 && sed -i 's/-/+/' sum.sh"), modeltest.Text("Fixed."))
		j := newCIJob(t, a, task)
		j.run()
		j.wantFailed("")
		if got := a.model.Requests()[0].Last().Text; !strings.HasPrefix(got, task) {
			t.Errorf("the task reached the model as %q", got)
		}
		if got := readFile(t, j.result("answer.md")); got != "Fixed.\n" {
			t.Errorf("the answer is %q", got)
		}
		wantPhrases(t, j.log, "> Check: make test\n", "failed with code 2", "passed after")
		j.checkout.run("", "git", "apply", j.result("changes.patch")).ok()
		j.checkout.run("", "make", "test").ok()
		j.checkout.run("", "git", "status", "--short").prints(" M sum.sh\n")
		wantNoBox()
	})

	t.Run("fails its check", func(t *testing.T) {
		a.model.Script(execCall("echo half >notes"), modeltest.Forever(modeltest.Text("All tests pass.")))
		j := newCIJob(t, a, "fix it")
		j.run()
		j.wantFailed("Run the agent")
		wantPhrases(t, readFile(t, j.result("changes.patch")), "+half\n")
		wantNoBox()
	})

	t.Run("is cancelled", func(t *testing.T) {
		a.model.Script(execCall(sleepingTree))
		j := newCIJob(t, a, "fix it")
		j.during = map[string]func(*exec.Cmd){"Run the agent": func(step *exec.Cmd) {
			wantPhrases(t, a.agent.ssh("box show --json "+ciThread).ok(), `"expires_at"`)
			inBox := &agentRig{gateway: a.gateway, box: a.as(alice, ciThread)}
			inBox.awaitSleepers(3)
			// The runner signals the step's own process, and not its children.
			j.cancelled = true
			must(t, step.Process.Signal(syscall.SIGINT))
			inBox.awaitSleepers(0)
		}}
		j.run()
		wantNoBox()
	})

	t.Run("meets another host key", func(t *testing.T) {
		j := newCIJob(t, a, "fix it")
		j.values["${{ vars.DEVGATE_HOST_KEY }}"] = a.publicKey(stranger)
		j.run()
		j.wantFailed("Upload the checkout")
		wantPhrases(t, j.log, "Host key verification failed")
		wantNoBox()
	})
}
