package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"devgate/internal/config"
)

const filesPrompt = `# Files

- Read a file before you change it. Use edit_file for a part of a file, and write_file for a new or a whole one.
- The line numbers that read_file shows are not part of the file. Leave them out of old_string and new_string.
- To find files and text, use commands such as ls, find and grep.`

// maxEditedFile bounds what edit_file holds in memory, before and after.
const maxEditedFile = 16 << 20

type files struct{ *workspace }

func filesPart(w *workspace) part {
	f := files{w}
	return part{prompt: filesPrompt, tools: []tool{
		newTool("read_file", "Returns lines of a text file, with their numbers.", f.read),
		newTool("write_file", "Makes a file and its folders, or replaces a file.", f.write),
		newTool("edit_file", "Replaces exact text in a file.", f.edit),
	}}
}

// on returns an action on the named file.
func (f files) on(kind ToolKind, verb, name string, do func(ctx context.Context, path string) (string, error)) (action, error) {
	if name == "" {
		return action{}, errors.New("path is empty; name a file")
	}
	path, err := f.resolve(name)
	return action{kind: kind, title: verb + " " + name, do: func(ctx context.Context) (result, error) {
		output, err := do(ctx, path)
		if err != nil {
			return result{}, err
		}
		return result{output: output}, nil
	}}, err
}

// scan gives a file's content to use, from the start again if the link drops.
func (f files) scan(ctx context.Context, path string, use func(io.Reader) error) error {
	return f.retry(ctx, func() error {
		file, _, err := f.box.OpenFile(ctx, path)
		if err != nil {
			return err
		}
		defer file.Close()
		return use(file)
	})
}

// head returns at most the first limit bytes of a file.
func (f files) head(ctx context.Context, path string, limit int64) (string, error) {
	var content []byte
	err := f.scan(ctx, path, func(file io.Reader) (err error) {
		content, err = io.ReadAll(io.LimitReader(file, limit))
		return err
	})
	return string(content), err
}

func (f files) replace(ctx context.Context, path, content string) error {
	return f.retry(ctx, func() error { return f.box.WriteFile(ctx, path, []byte(content)) })
}

type readFileArguments struct {
	Path   string  `json:"path" help:"The file. A relative path starts at the working directory."`
	Offset integer `json:"offset,omitempty" help:"The number of the first line to return. Default 1."`
	Limit  integer `json:"limit,omitempty" help:"The most lines to return. Default 2000."`
}

func (f files) read(_ string, a readFileArguments) (action, error) {
	return f.on(KindRead, "Read", a.Path, func(ctx context.Context, path string) (string, error) {
		var p page
		err := f.scan(ctx, path, func(file io.Reader) (err error) {
			p, err = readPage(file, a.Offset.within(1, maxSkipped), a.Limit.within(usualLines, maxPage))
			return err
		})
		if err != nil {
			return "", err
		}
		return p.describe()
	})
}

type writeFileArguments struct {
	Path    string `json:"path" help:"The file. A relative path starts at the working directory."`
	Content string `json:"content" help:"All that the file is to hold."`
}

func (f files) write(_ string, a writeFileArguments) (action, error) {
	return f.on(KindEdit, "Write", a.Path, func(ctx context.Context, path string) (string, error) {
		// A file that cannot be read may still be written.
		old, err := f.head(ctx, path, 64<<10)
		if isFatal(err) {
			return "", err
		}
		content := a.Content
		if usesCRLF(old) && !strings.Contains(content, "\r") {
			content = withCRLF(content)
		}
		return fmt.Sprintf("Wrote %d bytes to %s", len(content), path), f.replace(ctx, path, content)
	})
}

type editFileArguments struct {
	Path       string  `json:"path" help:"The file. A relative path starts at the working directory."`
	OldString  string  `json:"old_string" help:"The text to replace, exactly as in the file. It must occur once, unless replace_all is set."`
	NewString  string  `json:"new_string" help:"The text to put in its place."`
	ReplaceAll boolean `json:"replace_all,omitempty" help:"Replace every occurrence."`
}

func (f files) edit(_ string, a editFileArguments) (action, error) {
	return f.on(KindEdit, "Edit", a.Path, func(ctx context.Context, path string) (string, error) {
		old, err := f.head(ctx, path, maxEditedFile+1)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return "", fmt.Errorf("%w; write_file makes a new file", err)
		case err != nil:
			return "", err
		case len(old) > maxEditedFile:
			return "", errTooLargeToEdit
		}
		content, count, err := replaceText(old, a.OldString, a.NewString, bool(a.ReplaceAll))
		if err != nil {
			return "", err
		}
		return fmt.Sprintf("Edited %s (replacements: %d)", path, count), f.replace(ctx, path, content)
	})
}

var errTooLargeToEdit = fmt.Errorf("edit_file takes files of up to %v; use a command such as sed", config.Size(maxEditedFile))
