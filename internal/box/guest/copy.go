//go:build linux

package guest

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"devgate/internal/link/treecopy"
	"devgate/internal/link/wire"
)

func receiveCopy(request wire.Copy) (treecopy.Report, error) {
	syscall.Umask(0o022)
	// Not cleaned, because only the kernel knows where ".." leads.
	dir, name := path.Split(request.Path)
	for _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && dir != ""; _, err = os.Stat(dir) {
		dir, _ = path.Split(strings.TrimRight(dir, "/"))
		name = request.Path[len(dir):]
	}
	if name != path.Clean(name) || strings.HasPrefix(name+"/", "../") || name == "." {
		return treecopy.Report{}, fmt.Errorf(`%q is no name for a copy; give it without ".."`, request.Path)
	}
	folder, err := os.OpenRoot(dir + ".")
	if err != nil {
		return treecopy.Report{}, err
	}
	defer folder.Close()
	return treecopy.Destination{Folder: folder, Name: name, Replace: request.Replace}.Receive(os.Stdin)
}

func sendCopy() error {
	var request wire.Copy
	if err := wire.Receive(os.Stdin, &request); err != nil {
		return err
	}
	out := bufio.NewWriterSize(os.Stdout, 64<<10)
	if err := treecopy.Send(out, request.Path); err != nil {
		return err
	}
	return out.Flush()
}
