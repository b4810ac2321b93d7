// Package treecopy copies a file or folder between the gateway and a box, all of it or nothing. The receiver trusts
// nothing that it is sent.
//
// The stream is a tar archive. Its first entry is named Top, and each later one lies in a folder that came before it.
// End writes the last, because tar alone does not show that an archive was cut between two entries.
package treecopy

import (
	"archive/tar"
	"cmp"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// Top is the archive's name for what is copied.
const Top = "copy"

const endName = "end"

// End closes an archive that is complete.
func End(archive *tar.Writer) error {
	return cmp.Or(archive.WriteHeader(&tar.Header{Name: endName}), archive.Close())
}

// Send writes the archive of a file or folder. It follows no link but path itself.
func Send(w io.Writer, path string) error {
	archive := tar.NewWriter(w)
	info, err := os.Stat(path)
	if err == nil {
		err = add(archive, path, Top, info)
	}
	if err != nil {
		return err
	}
	return End(archive)
}

func add(archive *tar.Writer, path, name string, info fs.FileInfo) (err error) {
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm())}
	switch info.Mode().Type() {
	case 0:
		header.Size = info.Size()
		return addFile(archive, path, header)
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
	default:
		header.Typeflag = tar.TypeFifo // so that the receiver can say what it left out
	}
	if err = cmp.Or(err, archive.WriteHeader(header)); err != nil || !info.IsDir() {
		return err
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		info, err := entry.Info()
		if err == nil {
			err = add(archive, path+"/"+entry.Name(), name+"/"+entry.Name(), info)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func addFile(archive *tar.Writer, path string, header *tar.Header) error {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, file, header.Size); err != nil {
		return fmt.Errorf("cannot read all of %q: %w", path, err)
	}
	return nil
}
