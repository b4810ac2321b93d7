package agent

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"devgate/internal/config"
	"devgate/internal/link/match"
	"devgate/internal/link/wire"
	"devgate/internal/printable"
	"devgate/internal/store"
)

// MemoryFolder is where the file tools find the memory.
const MemoryFolder = "/memories"

const (
	summaryFile = "summary.md"
	detailsFile = "details.md"

	maxSummary     = 4 << 10
	maxMemoryFile  = 64 << 10
	maxMemoryFiles = 32
	maxMemoryName  = 128
)

const memoryPrompt = `# Memory

You keep a memory of this user's earlier tasks, in all their boxes. It is the folder /memories/, which only the file tools
reach, and no command. summary.md is given below. details.md has dated notes: look there when the task touches on earlier
work. Notes are drawn from each task for you, so write there only to correct it, or when the user asks you to remember or
forget something. Keep no secrets in it. It may be out of date, and the task wins over it.`

// memory is an owner's files on the gateway.
type memory struct {
	store *store.Store
	owner string
}

// memoryPart also mounts the memory for the agent's file tools.
func (a *role) memoryPart(ctx context.Context) part {
	if a.workspace.memory = nil; !a.settings.Memory || !a.request.Memory {
		return part{}
	}
	m := &memory{a.runner.config.Store, a.conversation.Owner}
	a.workspace.memory = m
	if a.depth == 0 && !a.runner.catchUp(ctx, m) && ctx.Err() == nil {
		a.journal.notify("notes are still being drawn from an earlier run; this one starts without them")
	}
	files, err := m.files(ctx)
	if err != nil && ctx.Err() == nil {
		a.journal.notify(fmt.Sprintf("the run starts without its memory: %v", err))
	}
	p := part{prompt: memoryPrompt + "\n\n" + describeMemory(files)}
	if a.depth == 0 {
		p.end = func(err error) {
			if err == nil {
				a.leaveLesson(m)
			}
		}
	}
	return p
}

func describeMemory(files map[string]string) string {
	if len(files) == 0 {
		return "The memory is empty so far."
	}
	return fmt.Sprintf("Its files: %s\n\n<memory_summary>\n%s\n</memory_summary>", names(files), strings.TrimSpace(files[summaryFile]))
}

func (m *memory) files(ctx context.Context) (map[string]string, error) {
	all, err := m.store.Memories(ctx, m.owner)
	files := map[string]string{}
	for _, file := range all {
		files[file.Name] = file.Content
	}
	return files, err
}

// holds tells whether a resolved path is the memory's to deal with. m may be nil.
func (m *memory) holds(name string) bool {
	return m != nil && (config.Within(name, MemoryFolder) || config.Within(path.Clean(name), MemoryFolder))
}

// memoryName returns a held path from the folder on, which is "" for the folder itself.
func memoryName(full string) (string, error) {
	if slices.Contains(strings.Split(full, "/"), "..") {
		return "", fmt.Errorf(`a path in %s/ cannot have ".."; give it without`, MemoryFolder)
	}
	name := strings.TrimPrefix(strings.TrimPrefix(path.Clean(full), MemoryFolder), "/")
	if len(name) > maxMemoryName || printable.Quote(name) != name {
		return "", fmt.Errorf("a name in %s/ has at most %d bytes, and no quotes or control characters", MemoryFolder, maxMemoryName)
	}
	return name, nil
}

func (m *memory) read(ctx context.Context, full string) (string, error) {
	name, err := memoryName(full)
	if err != nil {
		return "", err
	}
	files, err := m.files(ctx)
	content, found := files[name]
	switch {
	case err != nil || found:
		return content, err
	case isMemoryFolder(files, name):
		return "", fmt.Errorf("%s is a folder; list it with ls", full)
	}
	return "", fmt.Errorf("%s: %w", full, fs.ErrNotExist)
}

func isMemoryFolder(files map[string]string, name string) bool {
	for other := range files {
		if strings.HasPrefix(other, name+"/") {
			return true
		}
	}
	return name == ""
}

// commit makes all changes or none.
func (m *memory) commit(ctx context.Context, changes []wire.FileChange, contents []string) error {
	return m.store.ChangeMemories(ctx, m.owner, 0, func(files map[string]string) error {
		for i, change := range changes {
			if !m.holds(change.Path) {
				return fmt.Errorf("a patch changes either %s/ or the box; split it", MemoryFolder)
			}
			name, err := memoryName(change.Path)
			if err != nil {
				return err
			}
			if digest := sha256.Sum256([]byte(files[name])); change.Was != nil && !bytes.Equal(digest[:], change.Was) {
				return fmt.Errorf("%s has just been changed by another run; read it, and try again", change.Path)
			}
			if files[name] = asText(contents[i]); change.Remove {
				delete(files, name)
			}
		}
		return checkMemory(files)
	})
}

func checkMemory(files map[string]string) error {
	own := 0
	for name, content := range files {
		limit := maxMemoryFile
		switch {
		case name == summaryFile:
			limit = maxSummary
		case name != detailsFile:
			own++
		}
		// The two that are written after a run must always find their place free.
		top, _, nested := strings.Cut(name, "/")
		switch {
		case len(content) > limit:
			return fmt.Errorf("%s/%s holds at most %v; shorten it, or move a part to another file", MemoryFolder, name, config.Size(limit))
		case isMemoryFolder(files, name) || nested && (top == summaryFile || top == detailsFile):
			return fmt.Errorf("%s/%s would make one name both a file and a folder; choose another", MemoryFolder, name)
		case own > maxMemoryFiles:
			return fmt.Errorf("the memory holds at most %d files of yours; merge some", maxMemoryFiles)
		}
	}
	return nil
}

func (m *memory) search(ctx context.Context, tool string, request wire.Search) (string, error) {
	name, err := memoryName(request.Path)
	if err != nil {
		return "", err
	}
	files, err := m.files(ctx)
	if err != nil {
		return "", err
	}
	if _, found := files[name]; !found && !isMemoryFolder(files, name) {
		return "", errors.New(request.Path + " does not exist")
	}
	texts := match.Texts{}
	for name, content := range files {
		texts[MemoryFolder+"/"+name] = content
	}
	request.Path = path.Clean(request.Path)
	return texts.Search(ctx, tool, request)
}
