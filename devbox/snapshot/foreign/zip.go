package foreign

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"devgate/internal/link/archive"
)

// maxDirectory bounds a zip archive's list of files, which archive/zip holds in memory.
const maxDirectory = 128 << 20

func (c *converter) readZip(in io.Reader) error {
	file, err := c.scratch()
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := io.Copy(file, c.bounded(in))
	if err != nil {
		return err
	}
	source := &meteredFile{file: file, left: maxDirectory}
	listing, err := zip.NewReader(source, size)
	if errors.Is(err, zip.ErrFormat) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the zip archive is cut short or damaged")
	} else if err != nil {
		return err
	}
	source.left = math.MaxInt64

	// The list tells all, so a bad archive is refused before any of it is expanded.
	var totals archive.Totals
	for _, f := range listing.File {
		if _, err := describeZip(f); err != nil {
			return err
		}
		totals.Entries++
		totals.Bytes += int64(min(f.UncompressedSize64, 1<<60))
		if err := c.Limits.Check(totals); err != nil {
			return err
		}
	}
	for _, f := range listing.File {
		if err := c.addZip(f); err != nil {
			return err
		}
	}
	return nil
}

type meteredFile struct {
	file io.ReaderAt
	left int64
}

func (m *meteredFile) ReadAt(p []byte, at int64) (int, error) {
	if m.left -= int64(len(p)); m.left < 0 {
		return 0, errors.New("the zip archive's list of files is larger than the limit of 128 MiB; send a tar archive")
	}
	return m.file.ReadAt(p, at)
}

var driveLetter = regexp.MustCompile(`^[A-Za-z]:/`)

func describeZip(f *zip.File) (*archive.Entry, error) {
	const (
		madeOnUnix, madeOnMacOS = 3, 19
		encrypted               = 1
	)
	name, mode := f.Name, f.Mode()
	system := f.CreatorVersion >> 8
	if system != madeOnUnix && system != madeOnMacOS {
		if !utf8.ValidString(name) {
			name, _ = charmap.CodePage437.NewDecoder().String(name) // it has a character for every byte
		}
		if name = strings.ReplaceAll(name, `\`, "/"); driveLetter.MatchString(name) {
			return nil, fmt.Errorf("%.200q leads out of the workspace; make the archive with relative names", f.Name)
		}
		mode &= fs.ModeDir
	}
	e := &archive.Entry{Mode: uint32(mode.Perm()), Time: f.Modified}
	switch {
	case mode.IsDir() || strings.HasSuffix(name, "/"):
		e.Kind = archive.Folder
	case f.Flags&encrypted != 0:
		return nil, fmt.Errorf("%.200q is encrypted; make the archive without a password", name)
	case f.Method != zip.Store && f.Method != zip.Deflate:
		return nil, fmt.Errorf("%.200q is compressed with zip's method %d, not Deflate; send a tar archive", name, f.Method)
	case mode.Type() == fs.ModeSymlink:
		e.Kind = archive.Symlink
	case mode.IsRegular():
		e.Kind, e.Size = archive.File, int64(f.UncompressedSize64)
	default:
		return nil, special(name)
	}
	var err error
	e.Name, err = clean(name)
	return e, err
}

func (c *converter) addZip(f *zip.File) error {
	e, err := describeZip(f)
	if err != nil {
		return err
	}
	if e.Kind == archive.Folder {
		return c.add(e, nil)
	}
	file, err := f.Open()
	if err != nil {
		return damagedZip(e, err)
	}
	defer file.Close()
	content := c.bounded(file)
	if e.Kind == archive.Symlink {
		target, err := io.ReadAll(io.LimitReader(content, archive.MaxLink+1))
		if err != nil {
			return damagedZip(e, err)
		}
		e.Link = string(target)
	}
	if err := c.add(e, content); err != nil {
		return damagedZip(e, err)
	}
	// The checksum is compared at the end.
	_, err = io.Copy(io.Discard, content)
	return damagedZip(e, err)
}

func damagedZip(e *archive.Entry, err error) error {
	if errors.Is(err, zip.ErrFormat) || errors.Is(err, zip.ErrChecksum) || errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("the archive is damaged at %.200q (%w)", e.Name, err)
	}
	return err
}
