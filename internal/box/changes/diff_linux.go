package changes

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"crypto/sha1"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"devgate/internal/link/wire"
)

// Diff writes a wire.ChangesReport, and then the patch. It writes nothing in the workspace.
func (w Workspace) Diff(request wire.ChangesRequest, to io.Writer) error {
	s, err := w.open(request, reading)
	if err != nil {
		return err
	}
	defer s.store.close()
	r, err := s.loadRecord()
	if err != nil {
		return err
	}
	if r.isOpen() {
		scan := &scanner{session: s, earlier: r.start, closing: true}
		if _, err := scan.scan(r.Dir); err != nil {
			return err
		}
		r.close(scan)
	}
	packs, err := s.openPacks(r.Changes)
	if err != nil {
		return err
	}
	defer packs.close()
	report := s.report(r)
	s.store.close() // a slow reader must not hold up a run
	p := &patch{out: bufio.NewWriterSize(to, 64<<10), packs: packs, utf8: request.UTF8}
	if err := json.NewEncoder(p.out).Encode(report); err != nil {
		return err
	}
	for _, c := range r.Changes {
		if name, ok := below(c.Path, r.Dir); ok {
			if err := p.add(name, c); err != nil {
				return fmt.Errorf("cannot show %s: %w", quote(name), err)
			}
		}
	}
	return p.out.Flush()
}

// patch writes git's format.
type patch struct {
	out   *bufio.Writer
	packs *packReader
	utf8  bool
	zlib  *zlib.Writer
}

// version is one side of a file's patch. Its mode is git's, and zero if there is no file.
type version struct {
	mode    uint32
	content []byte
}

func (p *patch) version(name string, e *entry) (v version, err error) {
	if e.hasContent() && e.Blob.Pack == 0 {
		if e, v.content, err = look(name, p.packs.limit); e.hasContent() && e.Stamp.Size > p.packs.limit {
			err = errUnsteady
		}
	} else if e.hasContent() {
		v.content, err = p.packs.read(e.Blob)
	}
	switch {
	case !e.hasContent():
	case e.kind() == unix.S_IFLNK:
		v.mode = 0o120000
	case e.Mode&0o100 != 0:
		v.mode = 0o100755
	default:
		v.mode = 0o100644
	}
	return v, err
}

// id is the name that git gives the content, by which it checks a binary patch.
func (v version) id() string {
	if v.mode == 0 {
		return strings.Repeat("0", 2*sha1.Size)
	}
	hash := sha1.New()
	fmt.Fprintf(hash, "blob %d\x00", len(v.content))
	hash.Write(v.content)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func (p *patch) add(name string, c change) error {
	before, err := p.version(c.Path, c.Old)
	if err != nil {
		return err
	}
	after, err := p.version(c.Path, c.New)
	if err != nil {
		return err
	}
	if before.mode != 0 && after.mode != 0 && before.mode&unix.S_IFMT != after.mode&unix.S_IFMT {
		p.file(name, before, version{})
		before = version{}
	}
	p.file(name, before, after)
	_, err = p.out.Write(nil)
	return err
}

func (p *patch) file(name string, before, after version) {
	sameContent := bytes.Equal(before.content, after.content)
	if sameContent && before.mode == after.mode {
		return
	}
	from, to := quote("a/"+name), quote("b/"+name)
	if strings.Contains(name, " /") && from[0] != '"' {
		from, to = `"`+from+`"`, `"`+to+`"` // git would not quote it, and then could not read it
	}
	fmt.Fprintf(p.out, "diff --git %s %s\n", from, to)
	if strings.Contains(name, " ") {
		from, to = from+"\t", to+"\t"
	}
	mode := ""
	switch {
	case before.mode == 0:
		from = "/dev/null"
		fmt.Fprintf(p.out, "new file mode %o\n", after.mode)
	case after.mode == 0:
		to = "/dev/null"
		fmt.Fprintf(p.out, "deleted file mode %o\n", before.mode)
	case before.mode != after.mode:
		fmt.Fprintf(p.out, "old mode %o\nnew mode %o\n", before.mode, after.mode)
		if sameContent {
			return
		}
	default:
		mode = fmt.Sprintf(" %o", after.mode)
	}
	fmt.Fprintf(p.out, "index %s..%s%s\n", before.id(), after.id(), mode)
	switch {
	case sameContent:
	case p.isText(before.content) && p.isText(after.content):
		_, hunks, _ := bytes.Cut(diff.Diff("", before.content, "", after.content), []byte("\n@@"))
		fmt.Fprintf(p.out, "--- %s\n+++ %s\n@@%s", from, to, hunks)
	default:
		fmt.Fprintln(p.out, "GIT binary patch")
		p.literal(after.content)
		p.literal(before.content) // for git apply -R
	}
}

func (p *patch) isText(content []byte) bool {
	const mostLines = 500_000 // bounds the memory of a comparison
	return bytes.IndexByte(content, 0) < 0 && bytes.Count(content, []byte("\n")) <= mostLines && (!p.utf8 || utf8.Valid(content))
}

// literal writes a content deflated, in lines of base 85 that each start with a letter for their length.
func (p *patch) literal(content []byte) {
	const (
		lengths = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
		digits  = "0123456789" + lengths + "!#$%&()*+-;<=>?@^_`{|}~"
	)
	var packed bytes.Buffer
	if p.zlib == nil {
		p.zlib = zlib.NewWriter(nil)
	}
	p.zlib.Reset(&packed)
	_, _ = p.zlib.Write(content)
	_ = p.zlib.Close()
	fmt.Fprintf(p.out, "literal %d\n", len(content))
	for chunk := range slices.Chunk(packed.Bytes(), len(lengths)) {
		line := append(p.out.AvailableBuffer(), lengths[len(chunk)-1])
		for group := range slices.Chunk(chunk, 4) {
			var word [4]byte
			var text [5]byte
			copy(word[:], group)
			for i, n := 4, binary.BigEndian.Uint32(word[:]); i >= 0; i, n = i-1, n/85 {
				text[i] = digits[n%85]
			}
			line = append(line, text[:]...)
		}
		_, _ = p.out.Write(append(line, '\n'))
	}
	fmt.Fprintln(p.out)
}
