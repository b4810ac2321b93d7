package archive

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// FindExtents returns where the first size bytes of an open file hold data, or nil if it knows of no holes.
func FindExtents(fd int, size int64) []Extent {
	extents := []Extent{}
	for at, least := int64(0), int64(1); at < size; {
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
		// A file with more holes than a map can hold loses the smallest.
		for extents = appendExtent(extents, Extent{start, at - start}, least); len(extents) > maxExtents; {
			least *= 2
			merged := extents[:0]
			for _, extent := range extents {
				merged = appendExtent(merged, extent, least)
			}
			extents = merged
		}
	}
	if size == 0 || len(extents) == 1 && extents[0].Length == size {
		return nil
	}
	return extents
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
