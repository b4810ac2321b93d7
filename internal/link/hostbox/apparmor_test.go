package hostbox

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A fakeUbuntu is a root folder whose AppArmor keeps user namespaces from bubblewrap until a profile is loaded.
// Its programs are stand-ins, so nothing reaches this machine's settings.
type fakeUbuntu struct {
	*testing.T
	root string
}

const profileFile = "etc/apparmor.d/devgate-bwrap"

func newFakeUbuntu(t *testing.T) fakeUbuntu {
	u := fakeUbuntu{t, t.TempDir()}
	script, err := os.ReadFile("../../../deploy/apparmor/allow-bubblewrap")
	if err != nil {
		t.Fatal(err)
	}
	u.write("usr/share/devgate/allow-bubblewrap", string(script))
	u.write(appArmorSwitch, "1\n")
	for name, body := range map[string]string{
		"bwrap":           `test -e "$DPKG_ROOT/loaded" || { echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1; }`,
		"apparmor_parser": `case $1 in -r) cp "$2" "$DPKG_ROOT/loaded" ;; -R) rm "$DPKG_ROOT/loaded" ;; esac`,
		"sudo":            `[ "$1" = -n ] || exec "$@"`, "systemd-sysusers": "", "ssh": "",
	} {
		u.write("bin/"+name, "#!/bin/sh\n"+body+"\n")
	}
	t.Setenv("PATH", u.root+"/bin:"+os.Getenv("PATH"))
	t.Setenv("DPKG_ROOT", u.root)
	return u
}

func (u fakeUbuntu) write(name, content string) {
	path := filepath.Join(u.root, name)
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
		u.Fatal(err)
	}
}

func (u fakeUbuntu) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(u.root, name))
	return strings.TrimSpace(string(content))
}

func (u fakeUbuntu) run(line string) {
	u.Helper()
	if output, err := exec.Command("sh", "-c", "cd ../../.. && "+line).CombinedOutput(); err != nil {
		u.Fatalf("%s: %v: %s", line, err, output)
	}
}

func (u fakeUbuntu) check() error { return checkBubblewrap(u.root + appArmorSwitch) }

func TestMakeRunAndThePackageLoadTheProfileThatTheRefusalNames(t *testing.T) {
	for _, setUp := range []string{"scripts/setup run", "sh deploy/debian/postinst configure"} {
		u := newFakeUbuntu(t)
		refusal := fmt.Sprint(u.check())
		u.run(setUp)
		if err := u.check(); err != nil {
			t.Errorf("after %s: %v", setUp, err)
		}
		if profile := u.read("loaded"); !strings.Contains(refusal, "Permission denied") || !strings.Contains(refusal, "echo '"+profile+"' |") {
			t.Errorf("%s loads %q, and the refusal is: %s", setUp, profile, refusal)
		}
		u.run("sh deploy/debian/prerm upgrade && test -e $DPKG_ROOT/loaded && sh deploy/debian/prerm remove")
		if left := u.read("loaded") + u.read(profileFile); left != "" {
			t.Errorf("the package leaves %q", left)
		}
	}
}

func TestNoProfileIsLeftWhereItIsNotNeededOrDoesNotLoad(t *testing.T) {
	for name, content := range map[string]string{
		appArmorSwitch:                         "0\n",
		"etc/apparmor.d/bwrap-userns-restrict": "profile bwrap /usr/bin/bwrap flags=(attach_disconnected) {\n}\n",
		"bin/apparmor_parser":                  "#!/bin/sh\nexit 1\n",
	} {
		u := newFakeUbuntu(t)
		u.write(name, content)
		u.run("sh deploy/debian/postinst configure")
		if left := u.read(profileFile); left != "" {
			t.Errorf("with %s, there is the profile %q", name, left)
		}
	}
}
