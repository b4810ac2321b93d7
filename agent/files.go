package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

const filesPrompt = `# Files

- Relative paths start at the working directory. Read a file before you change it.`

type files struct{ *workspace }

func filesPart(w *workspace) part {
	f := files{w}
	return part{prompt: filesPrompt, tools: []tool{
		newTool("read_file", "Returns lines of a text file, with their numbers.", f.read).
			advised("- The line numbers that read_file shows are not part of the file. Leave them out of edits."),
		newTool("write_file", "Makes a file and its folders, or replaces a file.", f.write).
			advised("- Use write_file for a new file, or to replace all of one."),
		newTool("edit_file", "Replaces exact text in a file.", f.edit).
			advised("- Use edit_file to change one place in a file."),
		f.patchTool().advised("- Use apply_patch to change several places or files at once. It is a tool, not a shell command."),
		newTool("view_image", "Shows you an image file.", f.view),
		newTool("ls", "Lists a folder.", f.ls),
		newTool("glob", "Finds files by name. Skips what git ignores.", f.glob),
		newTool("grep", "Finds lines in files, as path:line:text. Skips what git ignores.", f.grep),
	}}
}

// on returns an action on the named file.
func (f files) on(kind ToolKind, verb, name string, do func(ctx context.Context, path string) (result, error)) (action, error) {
	if name == "" {
		return action{}, errors.New("path is empty; name a file")
	}
	path, err := f.resolve(name)
	return action{kind: kind, title: verb + " " + name, do: func(ctx context.Context) (result, error) { return do(ctx, path) }}, err
}

// scan gives a file's content to use, from the start again if the link drops.
func (f files) scan(ctx context.Context, path string, use func(file io.Reader, size int64) error) error {
	if f.memory.holds(path) {
		content, err := f.memory.read(ctx, path)
		if err != nil {
			return err
		}
		return use(strings.NewReader(content), int64(len(content)))
	}
	return f.retry(ctx, func() error {
		file, info, err := f.box.OpenFile(ctx, path)
		if err != nil {
			return err
		}
		defer file.Close()
		return use(file, info.Size)
	})
}

// head returns at most the first limit bytes of a file.
func (f files) head(ctx context.Context, path string, limit int64) (string, error) {
	var content strings.Builder
	err := f.scan(ctx, path, func(file io.Reader, size int64) error {
		content.Reset()
		content.Grow(int(max(min(size, limit), 0)))
		_, err := io.Copy(&content, io.LimitReader(file, limit))
		return err
	})
	return content.String(), err
}

type readFileArguments struct {
	Path   string  `json:"path" help:"The file."`
	Offset integer `json:"offset,omitempty" help:"The number of the first line to return. Default 1."`
	Limit  integer `json:"limit,omitempty" help:"The most lines to return. Default 2000."`
}

func (f files) read(_ string, a readFileArguments) (action, error) {
	return f.on(KindRead, "Read", a.Path, func(ctx context.Context, path string) (result, error) {
		var p page
		err := f.scan(ctx, path, func(file io.Reader, _ int64) (err error) {
			p, err = readPage(file, a.Offset.within(1, maxSkipped), a.Limit.within(usualLines, maxPage))
			return err
		})
		if err != nil {
			return result{}, err
		}
		output, err := p.describe()
		return result{output: output}, err
	})
}

type writeFileArguments struct {
	Path    string `json:"path" help:"The file."`
	Content string `json:"content" help:"All that the file is to hold."`
}

func (f files) write(_ string, a writeFileArguments) (action, error) {
	return f.on(KindEdit, "Write", a.Path, func(ctx context.Context, path string) (result, error) {
		e := &edits{files: f}
		d, err := e.open(ctx, path)
		if err != nil {
			return result{}, err
		}
		d.overwrite(a.Content)
		d.digest = nil // the new content does not depend on the old
		return e.commit(ctx, fmt.Sprintf("Wrote %d bytes to %s", len(a.Content), path))
	})
}

type editFileArguments struct {
	Path       string  `json:"path" help:"The file."`
	OldString  string  `json:"old_string" help:"The text to replace, exactly as in the file. It must occur once, unless replace_all is set."`
	NewString  string  `json:"new_string" help:"The text to put in its place."`
	ReplaceAll boolean `json:"replace_all,omitempty" help:"Replace every occurrence."`
}

func (f files) edit(_ string, a editFileArguments) (action, error) {
	return f.on(KindEdit, "Edit", a.Path, func(ctx context.Context, path string) (result, error) {
		e := &edits{files: f}
		d, err := e.open(ctx, path)
		if err != nil {
			return result{}, err
		}
		if !d.is.exists {
			return result{}, fmt.Errorf("%w; check the path, or make the file first", d.is.unknown)
		}
		count := 0
		err = d.update(func(text string) (edited string, err error) {
			edited, count, err = replaceText(text, a.OldString, a.NewString, bool(a.ReplaceAll))
			if errors.Is(err, errNotInFile) && !utf8.ValidString(text) {
				err = fmt.Errorf("%w; also, the file is not UTF-8, and old_string cannot include the bytes that are shown as \ufffd", err)
			}
			return edited, err
		})
		if err != nil {
			return result{}, err
		}
		return e.commit(ctx, fmt.Sprintf("Edited %s (replacements: %d)", path, count))
	})
}
