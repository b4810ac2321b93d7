//go:build linux

package guest

import (
	"flag"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"devgate/internal/link/archive"
)

// runArchive packs the working directory to stdout, or unpacks stdin into it. Its notices go to stderr.
// The gateway does the compressing, which keeps the guest small and the work out of the box's limits.
func runArchive(name string, arguments []string) error {
	options := archive.Options{
		User: archive.Owner{UID: os.Getuid(), GID: os.Getgid()}, OneUser: true,
		Notify: func(line string) { fmt.Fprintln(os.Stderr, line) },
	}
	collect := func(into *[]string) func(string) error {
		return func(value string) error {
			*into = append(*into, value)
			return nil
		}
	}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	user := flags.String("user", "", "the box's own user, in a box that has many")
	flags.Func("bind", "a path that is neither read nor written", collect(&options.Binds))
	flags.Func("exclude", "a pattern of what is not packed", collect(&options.Exclude))
	if err := flags.Parse(arguments); err != nil {
		return err
	}
	if *user != "" {
		options.OneUser = false
		// A box whose passwd is damaged can still be saved.
		if a, ok := lookUp(*user); ok {
			options.User = archive.Owner{UID: a.UID, GID: a.GID}
		}
	}
	const pipeSize = 1 << 20 // so that the two ends take fewer turns
	if name == "unpack" {
		_, _ = unix.FcntlInt(0, unix.F_SETPIPE_SZ, pipeSize)
		return archive.Unpack(os.Stdin, ".", options)
	}
	_, _ = unix.FcntlInt(1, unix.F_SETPIPE_SZ, pipeSize)
	return archive.Pack(os.Stdout, ".", options)
}
