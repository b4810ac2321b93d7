//go:build linux

package sftpfs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// runSFTP gives a batch to OpenSSH's client, which starts server in dir, and returns what it prints.
func runSFTP(t testing.TB, server, dir, batch string) string {
	t.Helper()
	if _, err := exec.LookPath("sftp"); err != nil {
		missing(t, "OpenSSH's sftp (Debian's openssh-client)")
	}
	cmd := exec.Command("sftp", "-b", "-", "-D", server)
	cmd.Dir, cmd.Env, cmd.Stdin = dir, serverEnv(), strings.NewReader(batch)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("sftp with %s: %v\n%s", server, err, out)
	}
	return string(out)
}

func TestOpenSSHClientSeesNoDifference(t *testing.T) {
	local, big := place{}.newHome(t), pattern(3<<20+1)
	check(t, os.MkdirAll(filepath.Join(local, "tree/sub"), 0o750))
	for name, content := range map[string]string{"big": big, "part": big[:1000], "tree/sub/caf\xe9": "text", "tree/empty": ""} {
		check(t, os.WriteFile(filepath.Join(local, name), []byte(content), 0o640))
		check(t, os.Chtimes(filepath.Join(local, name), time.Time{}, time.Unix(1_500_000_000, 0)))
	}
	batch := strings.ReplaceAll(`pwd
put -pf LOCAL/big
put LOCAL/part resumed
reput LOCAL/big resumed
put LOCAL/part back
reget big back
put -pR LOCAL/tree
get -pR tree tree2
cp big copy
ln big hard
ln -s big soft
chmod 4711 copy
rename copy moved
-rename -l moved big
-rmdir big
-rm tree
-mkdir tree
-get nothing
-cd big
ls -l
ls -ln tree/sub
ls -l b*
cd tree/sub
pwd
`, "LOCAL", local)

	var results [2][]string
	for i, server := range []string{openSSHServer(t), ourServer(t)} {
		home := place{}.newHome(t)
		out := strings.ReplaceAll(runSFTP(t, server, home, batch), home, "HOME")
		results[i] = append(strings.Split(timeOfDay.ReplaceAllString(out, "now"), "\n"), tree(home)...)
		for _, name := range []string{"big", "resumed", "back", "moved", "hard", "soft"} {
			if got, err := os.ReadFile(filepath.Join(home, name)); string(got) != big {
				t.Errorf("%s: %s has %d bytes (%v) that are not the %d sent", server, name, len(got), err, len(big))
			}
		}
	}
	if !slices.Equal(results[0], results[1]) {
		t.Errorf("OpenSSH:\n%s\nours:\n%s", strings.Join(results[0], "\n"), strings.Join(results[1], "\n"))
	}
}

// BenchmarkAgainstOpenSSH times OpenSSH's client with each server in turn, start-up included.
// It reports our speed as a multiple of sftp-server's.
func BenchmarkAgainstOpenSSH(b *testing.B) {
	servers := []string{openSSHServer(b), ourServer(b)}
	source := b.TempDir()
	check(b, os.WriteFile(filepath.Join(source, "big"), []byte(pattern(256<<20)), 0o600))
	check(b, os.Mkdir(filepath.Join(source, "small"), 0o700))
	for i := range 1000 {
		check(b, os.WriteFile(filepath.Join(source, "small", fmt.Sprint(i)), []byte(pattern(4096)), 0o600))
	}
	for _, c := range []struct{ name, batch string }{
		{"put-256MiB", "put SOURCE/big"},
		{"get-256MiB", "get SOURCE/big"},
		{"put-1000-files", "put -R SOURCE/small"},
		{"get-1000-files", "get -R SOURCE/small"},
		{"list-1000-files", strings.Repeat("ls -l SOURCE/small\n", 10)},
		{"rename-1000-times", "mkdir a\n" + strings.Repeat("rename a b\nrename b a\n", 500)},
		{"start", "pwd"},
	} {
		b.Run(c.name, func(b *testing.B) {
			var ratios []float64
			for b.Loop() {
				var took [2]time.Duration
				for turn := range servers {
					i := (turn + len(ratios)) % 2 // neither always goes first
					dir := b.TempDir()
					start := time.Now()
					runSFTP(b, servers[i], dir, strings.ReplaceAll(c.batch, "SOURCE", source))
					took[i] = time.Since(start)
					check(b, os.RemoveAll(dir))
				}
				ratios = append(ratios, float64(took[0])/float64(took[1]))
			}
			slices.Sort(ratios)
			b.ReportMetric(ratios[len(ratios)/2], "x-OpenSSH")
			b.ReportMetric(0, "ns/op")
		})
	}
}
