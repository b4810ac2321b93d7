package tool

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"unicode/utf8"

	"devgate/agent/internal/ending"
	"devgate/agent/internal/journal"
	"devgate/internal/config"
	"devgate/internal/link/wire"
	"devgate/internal/text"
)

const (
	// maxEditedFile bounds a file that is edited, before and after, and maxEditedFiles all of one patch.
	maxEditedFile  = 16 << 20
	maxEditedFiles = 32 << 20
)

var errTooLargeToEdit = fmt.Errorf("files of up to %v can be edited; use a command such as sed", config.Size(maxEditedFile))

// edits are changes to files that are worked out in memory, and then made all at once.
type edits struct {
	files
	drafts []*fileDraft
	held   int
}

// fileDraft is a file as it was found, and as it is to be.
type fileDraft struct {
	path       string
	before, is fileState
	digest     []byte
	changed    bool
	// from is the file that this one was moved from.
	from *fileDraft
}

type fileState struct {
	exists   bool
	text     string
	encoding text.Encoding
	// unknown says why text is not known. Such a file can still be replaced or removed.
	unknown error
}

// open reads a file once, and from then on gives it with the changes so far.
func (e *edits) open(ctx context.Context, path string) (*fileDraft, error) {
	for _, d := range e.drafts {
		if d.path == path {
			return d, nil
		}
	}
	content, err := e.head(ctx, path, maxEditedFile+1)
	d := &fileDraft{path: path, before: fileState{exists: !errors.Is(err, fs.ErrNotExist), unknown: err}}
	switch {
	case ending.IsFatal(err) || err != nil && ctx.Err() != nil:
		return nil, err
	case err != nil:
	case len(content) > maxEditedFile:
		d.before.unknown = errTooLargeToEdit
	case e.held+len(content) > maxEditedFiles:
		d.before.unknown = fmt.Errorf("one patch changes up to %v of files; split it", config.Size(maxEditedFiles))
	default:
		e.held += len(content)
		hash := sha256.New()
		_, _ = io.WriteString(hash, content) // never fails
		d.digest = hash.Sum(nil)
		d.before.text, d.before.encoding, d.before.unknown = text.DecodeFile(content)
	}
	d.is = d.before
	e.drafts = append(e.drafts, d)
	return d, nil
}

// update changes a part of the file's text.
func (d *fileDraft) update(change func(text string) (string, error)) error {
	if d.is.unknown != nil {
		return d.is.unknown
	}
	text, err := change(d.is.text)
	if err == nil && len(text) > max(maxEditedFile, len(d.is.text)) {
		return errTooLargeToEdit
	}
	if err == nil {
		err = checkIndents(d.path, d.is.text, text)
	}
	d.is.text, d.changed = text, true
	return err
}

// overwrite gives the file new text, with the old one's byte-order mark and line ends.
func (d *fileDraft) overwrite(content string) {
	old := d.is
	d.is, d.changed = fileState{exists: true, text: content}, true
	if old.unknown != nil || text.IsBinary(old.text) {
		return
	}
	// Content that brings a mark of its own must not get a second one.
	if plain, encoding, err := text.DecodeFile(content); err == nil {
		d.is.text, d.is.encoding = plain, cmp.Or(old.encoding, encoding)
	}
	if !strings.Contains(content, "\r") {
		d.is.text = withLineEndsOf(old.text, d.is.text)
	}
}

// strayBytes returns a note on a file that was not UTF-8. It refuses to save what the model saw in place of its bytes.
func (d *fileDraft) strayBytes() (note string, err error) {
	old := cmp.Or(d.from, d).before.text
	switch {
	case !d.is.exists || utf8.ValidString(old):
		return "", nil
	case strings.Count(d.is.text, "\ufffd") > strings.Count(old, "\ufffd"):
		return "", fmt.Errorf("%s is not UTF-8, and each \ufffd that you saw stands for a byte that this change would destroy; "+
			"leave those as they are, or convert the file first with a command such as iconv. No file was changed", d.path)
	case utf8.ValidString(d.is.text):
		return fmt.Sprintf("\n[%s was not UTF-8, and now is]", d.path), nil
	}
	return fmt.Sprintf("\n[%s is not UTF-8: your text was written as UTF-8, and all other bytes are as they were]", d.path), nil
}

func (d *fileDraft) remove() {
	d.is, d.changed, d.from = fileState{unknown: fmt.Errorf("an earlier part of the patch removes %s", d.path)}, true, nil
}

// commit makes all changes or none.
func (e *edits) commit(ctx context.Context, output string) (journal.Result, error) {
	var changes []wire.FileChange
	var contents []string
	for _, d := range e.drafts {
		if !d.changed || !d.before.exists && !d.is.exists {
			continue
		}
		note, err := d.strayBytes()
		if err != nil {
			return journal.Result{}, err
		}
		output += note
		content := d.is.encoding.Encode(d.is.text)
		change := wire.FileChange{Path: d.path, Remove: !d.is.exists, Size: int64(len(content)), Was: d.digest}
		if d.from != nil {
			change.Like = d.from.path
		}
		changes, contents = append(changes, change), append(contents, content)
	}
	var err error
	if slices.ContainsFunc(changes, func(change wire.FileChange) bool { return e.memory.Holds(change.Path) }) {
		err = e.memory.Commit(ctx, changes, contents)
	} else {
		err = e.AskGuest(ctx, wire.ToolCommit, changes, &wire.None{}, contents...)
	}
	if err != nil {
		return journal.Result{}, err
	}
	r := journal.Result{Output: output, Diff: e.diff()}
	for _, d := range e.drafts {
		r.Paths = append(r.Paths, d.path)
	}
	return r, nil
}
