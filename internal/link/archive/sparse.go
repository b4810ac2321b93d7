package archive

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"golang.org/x/sys/unix"
)

const pageSize = 4096

// FindExtents returns where the first size bytes of an open file hold data, or nil if it knows of no holes.
func FindExtents(fd int, size int64) []Extent {
	var found extentList
	for at := int64(0); at < size; {
		start, err := unix.Seek(fd, at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
			break
		}
		if err != nil {
			return nil
		}
		end, err := unix.Seek(fd, start, unix.SEEK_HOLE)
		if err != nil {
			return nil
		}
		start -= start % blockSize
		at = min(max(end+int64(padding(end)), start+blockSize), size)
		found.add(Extent{start, at - start})
	}
	return found.of(size)
}

// scanExtents is FindExtents for a kernel that hides holes: pages of zeros count as holes.
func scanExtents(fd int, size int64) []Extent {
	var (
		found extentList
		zeros [pageSize]byte
	)
	buffer := make([]byte, min(size, bufferSize))
	for at := int64(0); at < size; {
		data := buffer[:min(size-at, bufferSize)]
		if n, err := unix.Pread(fd, data, at); err != nil || n < len(data) {
			return nil
		}
		for page := range slices.Chunk(data, pageSize) {
			if !bytes.Equal(page, zeros[:len(page)]) {
				found.add(Extent{at, int64(len(page))})
			}
			at += int64(len(page))
		}
	}
	return found.of(size)
}

// extentList collects a file's extents, in order. A file with more holes than a map can hold loses the smallest.
type extentList struct {
	extents []Extent
	// doublings gives the least size of a hole that is kept.
	doublings int
}

func (l *extentList) add(next Extent) {
	for l.extents = appendExtent(l.extents, next, 1<<l.doublings); len(l.extents) > maxExtents; {
		l.doublings++
		merged := l.extents[:0]
		for _, extent := range l.extents {
			merged = appendExtent(merged, extent, 1<<l.doublings)
		}
		l.extents = merged
	}
}

// of returns the extents of a file of this size, or nil if it has no holes.
func (l *extentList) of(size int64) []Extent {
	if size == 0 || len(l.extents) == 1 && l.extents[0].Length == size {
		return nil
	}
	return append([]Extent{}, l.extents...)
}

// appendExtent joins next to the last extent, unless the hole between them has the least size.
func appendExtent(extents []Extent, next Extent, least int64) []Extent {
	if n := len(extents) - 1; n >= 0 && next.Offset-extents[n].Offset-extents[n].Length < least {
		extents[n].Length = next.Offset + next.Length - extents[n].Offset
		return extents
	}
	return append(extents, next)
}

// Content returns the entry's extents of an open file, for Writer.Add. What a file has lost meanwhile reads as zeros.
func Content(fd int, e *Entry) io.Reader { return &extentReader{fd: fd, rest: e.extents()} }

type extentReader struct {
	fd   int
	now  Extent
	rest []Extent
}

func (r *extentReader) Read(p []byte) (int, error) {
	for r.now.Length == 0 {
		if len(r.rest) == 0 {
			return 0, io.EOF
		}
		r.now, r.rest = r.rest[0], r.rest[1:]
	}
	p = p[:min(int64(len(p)), r.now.Length)]
	n, err := unix.Pread(r.fd, p, r.now.Offset)
	if err != nil {
		return 0, err
	}
	if n == 0 {
		clear(p)
		n = len(p)
	}
	r.now = Extent{r.now.Offset + int64(n), r.now.Length - int64(n)}
	return n, nil
}
