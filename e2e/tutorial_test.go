package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"devgate/internal/testing/modeltest"
	"devgate/internal/testing/testrig"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	shellPrompt  = regexp.MustCompile(`(?m)^\$ `)
)

func TestTheTutorialAndTheReadmeShowWhatTheirCommandsPrint(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "bash", "awk")
	for name, page := range map[string]string{"tutorial": "../docs/using/tutorial.md", "readme": "../README.md"} {
		for _, on := range []target{onLocal, onDocker} {
			t.Run(name+"/"+string(on), func(t *testing.T) {
				t.Parallel()
				followPage(t, on, readFile(t, page))
			})
		}
	}
}

// followPage starts a gateway with no config, as `make run` does, and types each command of the page's console blocks.
func followPage(t *testing.T, on target, page string) {
	endpoint := modeltest.New(t,
		execCall(`awk -F, 'NR>1 {t[$2]+=$3*$4} END {for (p in t) print "-", p, t[p]}' sales.csv | sort >report.md`),
		modeltest.Text("Coffee earns most. The totals are in report.md."))
	g := newBareGateway(t, on, "")
	g.env = append(g.env, "OPENAI_API_KEY="+modeltest.Key, "OPENAI_BASE_URL="+endpoint.URL, "DEVGATE_MODEL=scripted")
	g.start()

	// The reader has a clone, and an ssh config with only the line that the gateway printed.
	reader := newClient(t, g.as(alice, "agent").endpoint)
	testrig.Eventually(t, "the Include line", func() bool { return strings.Contains(g.log(), "  Include ") })
	writeFile(t, reader.config, g.offered("Include .*")+"\n")
	must(t, os.Symlink(example(t, "."), reader.dir+"/examples"))

	for _, block := range consoleBlock.FindAllStringSubmatch(page, -1) {
		for _, step := range shellPrompt.Split(block[1], -1)[1:] {
			line, shown, _ := strings.Cut(step, "\n")
			// ssh does not keep the order between the two streams, so the page shows stderr first.
			got := reader.run("", "bash", "-o", "pipefail", "-c", line)
			got.ok()
			pattern := "^" + strings.ReplaceAll(regexp.QuoteMeta(shown), "…", ".+") + "$"
			if printed := got.stderr + got.stdout; !regexp.MustCompile(pattern).MatchString(printed) {
				t.Errorf("$ %s\n%s\nbut the page shows:\n%s", line, printed, shown)
			}
		}
	}
	if len(endpoint.Requests()) == 0 {
		t.Error("no command of the page reached the agent")
	}
}
