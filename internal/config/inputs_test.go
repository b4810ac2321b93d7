package config

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"
)

func TestNamesThatAreNoSlipForDefaultAreTaken(t *testing.T) {
	c := mustLoad(t, "agents: {default: {tools: []}, Default: {}}\ntemplates: {default2: {}, vault: {}}", Flags{}, nil)
	equal(t, c.Agents["default"].Tools.Has("ls"), false)
}

func TestAnOwnerInAnotherCaseIsHeldToTheEntryButGainsNothing(t *testing.T) {
	c := mustLoad(t, `{limits: {boxes: 5, runs: 5, snapshots: 5}, templates: {safe: {}},
  owners: {Ana: {templates: [safe], limits: {boxes: 1, runs: 9, snapshots: 0, running_boxes: 2}}}}`, Flags{}, nil)
	ttl := *c.Limits.SnapshotTTL
	equal(t, c.QuotaOf("Ana"), Quota{Boxes: 1, Runs: 9, RunningBoxes: 2, SnapshotTTL: ttl})
	equal(t, c.QuotaOf("ana"), Quota{Boxes: 1, Runs: 5, Snapshots: 5, RunningBoxes: 2, SnapshotTTL: ttl})
	equal(t, []bool{c.MayUse("ana", "default"), c.MayUse("ana", "safe"), c.MayUse("bob", "default")}, []bool{false, true, true})
}

func TestADestinationMayBeAsLongAsTheLimit(t *testing.T) {
	name := strings.Repeat("folder/", maxPath/7) + "file"
	for _, form := range []string{`{"workspace": {%q: {"dir": true}}}`, "{\"workspace\"\n:{%q\n:{\"dir\":true}}}", "workspace:\n  ? %s\n  : {dir: true}"} {
		manifest, err := ReadManifest(strings.NewReader(fmt.Sprintf(form, name)), nil)
		if err != nil || !manifest.Workspace[name].Dir {
			t.Errorf("%s: %v", form, err)
		}
	}
	if _, err := ReadManifest(strings.NewReader("workspace:\n  "+name+": {dir: true}"), nil); !strings.Contains(fmt.Sprint(err), "over 1024 characters") {
		t.Errorf("a key that YAML forbids gives %v", err)
	}
}

func TestAManifestIsCheapToRefuse(t *testing.T) {
	fill := func(unit string) string { return strings.Repeat(unit, 1_000_000/len(unit)) }
	for _, manifest := range []string{
		"env: [" + fill("a,") + "]", "env: {" + fill("a,") + "}", "setup:\n" + fill("-\n"), `{"env": [` + fill("0,") + "0]}",
		fill("#\n\n"), "setup: [" + fill("[],") + "]", fill("\n") + "a: b: c", "setup:\n" + fill("- a #\n"),
		"setup: [" + strings.Repeat("[],", 16_000) + "]",
	} {
		// All that is allocated, most of it garbage. Without the limit on tokens, the first takes over 100 MiB.
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := ReadManifest(strings.NewReader(manifest), nil)
		runtime.ReadMemStats(&after)
		if used := Size(after.TotalAlloc - before.TotalAlloc); err == nil || used > 32<<20 {
			t.Errorf("%.30q takes %v and gives %.100v", manifest, used, err)
		}
	}
}

func TestTheLargestManifestsAreTaken(t *testing.T) {
	full := "workspace:\n"
	for i := range maxEntries {
		full += fmt.Sprintf("  # entry\n  e%d: {git: g, ref: r, subpath: s, mode: '0755', owner: o}\n", i)
	}
	for _, manifest := range []string{full, "workspace:\n  a.csv:\n    content: |\n" + strings.Repeat("      - [a,b,c,d,e,f,g]\n", 40_000)} {
		if _, err := ReadManifest(strings.NewReader(manifest), nil); err != nil {
			t.Errorf("%.30q: %v", manifest, err)
		}
	}
}

func FuzzAJSONManifestMeansWhatJSONSays(f *testing.F) {
	for _, seed := range []string{"a", `"\/:`, "\t\u2028😀\u0085", "<<", "env: [", "\uffff", "\ufeff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		_, _ = ReadManifest(strings.NewReader(value), nil)
		encoded, _ := json.Marshal(value)
		var want string
		equal(t, json.Unmarshal(encoded, &want), nil)
		manifest, err := ReadManifest(strings.NewReader(`{"setup": [`+string(encoded)+`]}`), nil)
		if !strings.Contains(want, "\x00") && (err != nil || manifest.Setup[0] != want) {
			t.Errorf("%s gives %v, %v", encoded, manifest, err)
		}
	})
}
