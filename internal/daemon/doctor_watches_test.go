package daemon

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestDoctorAdvisesRaisingOnlyTheLimitsOnWatchesThatAreLow(t *testing.T) {
	var out strings.Builder
	d, dir := &doctor{out: &out}, t.TempDir()
	if d.checkWatches(dir); out.Len() > 0 {
		t.Errorf("a machine without inotify gets %q", &out)
	}
	if err := errors.Join(os.WriteFile(dir+"/max_user_watches", []byte("1048576\n"), 0o600),
		os.WriteFile(dir+"/max_user_instances", []byte("128\n"), 0o600)); err != nil {
		t.Fatal(err)
	}
	if d.checkWatches(dir); !strings.Contains(out.String(), `'%s\n' fs.inotify.max_user_instances=1024 |`) {
		t.Errorf("the advice is %q", &out)
	}
}
