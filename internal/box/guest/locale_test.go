//go:build linux

package guest

import (
	"errors"
	"os"
	"strings"
	"testing"
)

func TestOnlyAMissingUTF8LocaleIsReplaced(t *testing.T) {
	dir := t.TempDir()
	if lacksLocale([]string{"LANG=en_US.UTF-8"}, dir) {
		t.Error("a locale is replaced in a box that has no other")
	}
	if err := errors.Join(os.Mkdir(dir+"/C.utf8", 0o700), os.WriteFile(dir+"/C.utf8/LC_CTYPE", nil, 0o600),
		os.WriteFile(dir+"/locale-archive", []byte("\x00de_DE.utf8\x00"), 0o600)); err != nil {
		t.Fatal(err)
	}
	for env, want := range map[string]bool{
		"LANG=C.UTF-8": false, "LANG=de_DE.UTF-8": false, "LANG=POSIX": false, "LANG=en_US.UTF-8 LC_ALL=C": false,
		"LANG=en_US.UTF-8 LC_ALL=de_DE.utf8": false, "LANG=en_US.UTF-8 LOCPATH=/x": false,
		"LANG=en_US.UTF-8": true, "LANG=C.UTF-8 LC_CTYPE=UTF-8": true, "LANG=de_DE.UTF-8 LC_TIME=fr_FR.UTF-8": true, "LC_ALL=sr_RS.UTF-8@latin": true,
	} {
		if lacksLocale(strings.Fields(env), dir) != want {
			t.Errorf("%s: lacksLocale is %t", env, !want)
		}
	}
}
