package kubernetes

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"devgate/internal/link/wire"
	"devgate/internal/sink"
)

// shell is a whole path, because an image need not set PATH.
const shell = "/bin/sh"

// waitScript is the loader's process 1, which ends well only when the guest says so. Without sleep it waits on its
// stdin, which nobody writes to.
const waitScript = `trap 'exit 0' USR1; trap 'exit 1' TERM; exec 3<&0; { sleep 900 || read -r never <&3; } 2>/dev/null & wait; exit 1`

// loadScript says what machine it is on, and reads a line with the token and the guest's size, and then the guest.
// Where there is no chmod, the guest runs from cat's own file, which is executable and is thrown away with the loader.
// A program cannot overwrite itself, so the dynamic linker runs a copy of cat for that.
// The shell stays until the end, since a process that closes its stdout loses the rest of its stdin.
const loadScript = `set -e
guest=` + guestInPod + `
umask 077
uname -m 2>/dev/null || cat /proc/sys/kernel/arch
read -r token size
echo "$token" >` + tokenInPod + `
cat >$guest
program=$guest
if ! chmod 755 $guest 2>/dev/null && ! busybox chmod 755 $guest 2>/dev/null; then
	program=$(command -v cat)
	cat "$program" >/.devgate/cat
	for linker in /lib*/ld-*.so* /lib*/*/ld-*.so*; do [ ! -x "$linker" ] || break; done
	"$linker" /.devgate/cat $guest >"$program"
fi
"$program" loaded $guest "$size" ` + volumeInLoader + "/" + workspaceFolder + `
exit`

// load sends the guest and its token to the loader, where nothing of a user's has run.
func (s *startup) load(ctx context.Context) error {
	complaint := sink.Head(1 << 10)
	stream, err := s.backend.exec(s.cluster, s.name, loaderContainer, complaint, shell, "-c", loadScript)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, func() { _ = stream.Close() })()
	failed := func(err error) error {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("cannot bring the guest into the box's pod: %s; "+
			"if the image lacks sh, cat or chmod, set backends.%s.loader_image to one that has them",
			quoted(cmp.Or(complaint.String(), err.Error())), s.backend.config.Name))
	}
	said := bufio.NewReader(io.LimitReader(stream, 1024))
	machine, err := said.ReadString('\n')
	if err != nil {
		return failed(err)
	}
	machine = quoted(machine)
	program, err := s.backend.config.Guests(cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[machine], machine), true)
	if err != nil {
		return err
	}
	file, err := program.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	go func() { // a failure shows in the answer
		_, _ = io.Copy(stream, io.MultiReader(strings.NewReader(fmt.Sprintln(s.spec.Token, info.Size())), file))
		_ = stream.CloseWrite()
	}()
	// The loader's end takes the shell along, so its status says nothing.
	if answer, err := said.ReadString('\n'); answer != wire.Loaded+"\n" {
		return failed(cmp.Or(err, fmt.Errorf("it answers %q", answer)))
	}
	return nil
}
