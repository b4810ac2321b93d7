package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"devgate/internal/audit"
	"devgate/internal/backup"
	"devgate/internal/config"
	"devgate/internal/store"
)

func restoreCommand() *cobra.Command {
	return stateCommand("restore FILE", "Put a backup in place of a stopped gateway's state",
		"Put the backup in FILE, or with - on stdin, into the state directory. The gateway must be stopped.\n"+
			"What it replaces is kept in a folder there, and no box that the backup does not know is ever deleted.", restore)
}

func restore(ctx context.Context, settings *config.Config, name string) (err error) {
	from := os.Stdin
	if name != "-" {
		if from, err = os.Open(name); err != nil {
			return fmt.Errorf("%w; name a file that `devgate backup` wrote", err)
		}
		defer from.Close()
	} else if isTerminal(from) {
		return errors.New("a backup is not text; redirect stdin, or name a file")
	}
	dir := settings.StateDir
	if err := becomeOwnerOf(dir); err != nil {
		return err
	}
	done, err := backup.Restore(ctx, dir, from)
	if err != nil {
		return fmt.Errorf("cannot restore %s: %w", name, err)
	}
	fmt.Printf("Restored the state of %s into %s, with the records of %s.\n",
		done.Created.Format(time.RFC3339), dir, plural(done.Boxes, "box", "boxes"))
	if done.Aside != "" {
		fmt.Printf("The files that it replaced are in %s.\n", done.Aside)
	}
	if done.Missing > 0 {
		fmt.Printf("Neither the backup nor %s has the files of %s; copy them there, or `snapshot rm` them.\n",
			filepath.Join(dir, "snapshots"), plural(done.Missing, "snapshot", "snapshots"))
	}
	fmt.Println("Boxes that are newer than the backup are taken back in when the gateway starts.")
	if w := done.Withdrawn; w == nil {
		fmt.Println("There was no sound store here to tell of any `key rm`, `secret rm` or `owner disable` since the backup; do those again.")
	} else if *w != (store.Withdrawn{}) {
		fmt.Printf("What was removed, changed or disabled since the backup stays so: %s, %s and %s.\n",
			plural(int(w.Keys), "key", "keys"), plural(int(w.Secrets), "secret", "secrets"), plural(int(w.Owners), "owner", "owners"))
	}
	log, err := audit.Open(filepath.Join(dir, "audit"), config.NewLive(settings), slog.New(newLogHandler()))
	if err != nil {
		return err
	}
	log.Logger().Info("restore", "made", done.Created)
	return log.Close()
}

// ownerOf returns false if path is not there.
func ownerOf(path string) (uid, gid int, ok bool) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, 0, false
	}
	stat, _ := info.Sys().(*syscall.Stat_t)
	return int(stat.Uid), int(stat.Gid), true
}

// becomeOwnerOf keeps `sudo devgate restore` from leaving files that the gateway's own user cannot read.
func becomeOwnerOf(dir string) error {
	uid, gid, ok := ownerOf(dir)
	if !ok || uid == 0 || os.Geteuid() != 0 {
		return nil
	}
	if err := cmp.Or(syscall.Setgroups(nil), syscall.Setgid(gid), syscall.Setuid(uid)); err != nil {
		return fmt.Errorf("cannot act as user %d, who owns %s: %w; run this as that user", uid, dir, err)
	}
	return nil
}
