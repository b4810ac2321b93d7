package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"devgate/internal/testing/testrig"
	"devgate/internal/testing/treetest"
)

// The boxes take most of the time, so each holds many trees. internal/link/archive checks them one by one, and shrinks a failure.
func TestRandomTreesComeBackFromSnapshotExportImportAndFork(t *testing.T) {
	t.Parallel()
	testrig.Need(t, "tar", "zstd")
	testrig.NeedBubblewrap(t)
	g := startGateway(t, onDocker, offlineBoxes, fmt.Sprintf(`{backends: {local: {isolation: bubblewrap}},
		templates: {here: {backend: local}, dev: {backend: docker, image: %s, user: dev, network: {mode: none}}}}`, testrig.DebianImage))
	agent := g.as(alice, "agent")
	list := func(thread, flags string) treetest.Listing {
		return treetest.Parse(agent.ssh("exec --max-output 64MiB --thread " + thread + flags + " -- " + treetest.ListScript).ok())
	}
	for seed := range 30 {
		must(t, treetest.Build(filepath.Join(agent.dir, "trees", strconv.Itoa(seed)), treetest.Trees.Example(seed)))
	}
	g.as(alice, "a").run("", "sh", "-c", "tar -cS --format=posix -C "+agent.dir+" trees | ssh box tar -xp --numeric-owner").ok()
	want := list("a", "")
	kinds := map[string]bool{}
	for _, f := range want {
		kinds[fmt.Sprint(f.Kind, f.Links > 1, f.Sparse)] = true
	}
	if len(kinds) < 8 {
		t.Fatalf("the trees have only these kinds of file: %v", kinds)
	}

	agent.ssh("snapshot create --thread a first").ok()
	agent.run("", "sh", "-c", "ssh box snapshot export first >first.tar.zst && ssh box snapshot import second <first.tar.zst").ok()
	agent.ssh("box create --snapshot second b").ok()
	treetest.WantSame(t, "snapshot, export and import", list("b", ""), want)
	agent.ssh("box fork b c").ok()
	treetest.WantSame(t, "a fork", list("c", ""), want)
	if os.Getuid() == 0 {
		unpacked := agent.run("", "sh", "-c", "mkdir plain && cd plain && tar -xf ../first.tar.zst && "+treetest.ListScript).ok()
		treetest.WantSame(t, "plain tar", treetest.Parse(unpacked), want)
	}

	agent.ssh("box create --snapshot first --template dev d").ok()
	got := list("d", " --user root")
	user := got["."]
	if user.UID == 0 {
		t.Fatal("the workspace of the user dev is root's")
	}
	treetest.WantSame(t, "a box with another user", got, want.Map(func(f *treetest.Facts) {
		if f.UID == 0 {
			f.UID = user.UID
		}
		if f.GID == 0 {
			f.GID = user.GID
		}
	}))

	agent.ssh("box create --snapshot first --template here e").fails(0, "had another owner")
	got = list("e", "")
	user = got["."]
	want = want.Map(func(f *treetest.Facts) {
		if f.Kind == "f" && (f.UID != 0 || f.GID != 0) {
			f.Mode &^= 0o6000
		}
		f.UID, f.GID = user.UID, user.GID
	})
	treetest.WantSame(t, "the move to a box with one user", got, want)
	agent.ssh("snapshot create --thread e third").ok()
	agent.ssh("snapshot restore --thread a third").ok()
	treetest.WantSame(t, "the move back", list("a", ""), want.Map(func(f *treetest.Facts) { f.UID, f.GID = 0, 0 }))
}
