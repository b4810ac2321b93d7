package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"devgate/agent"
	"devgate/gateway/internal/view"
	"devgate/internal/printable"
	"devgate/internal/store"
)

type memoryGroup struct {
	runner *agent.Runner
	store  *store.Store
}

func memoryCommands(s *Services) []spec {
	g := memoryGroup{s.Runner, s.Store}
	return []spec{
		{
			name: "memory show", usage: "[FILE]", summary: "Show what the agent has kept across threads.",
			most: 1, unrestricted: true, define: plain(g.show),
		},
		{
			name: "memory rm", usage: "[FILE]", summary: "Have the agent forget one file of its memory, or all.",
			most: 1, unrestricted: true, define: plain(g.remove),
		},
	}
}

type memoryJSON struct {
	Name    string `json:"name"`
	Content string `json:"content"`
	Updated string `json:"updated"`
}

func memoryName(path string) string { return strings.TrimPrefix(path, agent.MemoryFolder+"/") }

func noSuchMemory(name string) error {
	return notFound("the memory has no file %.140q; `memory show` gives all", name)
}

func (g memoryGroup) show(ctx context.Context, c *call) (*view.Result, error) {
	all, err := g.runner.Memories(ctx, c.ref.Owner)
	if err != nil {
		return nil, err
	}
	if len(c.words) > 0 {
		if all = slices.DeleteFunc(all, func(m store.Memory) bool { return m.Name != memoryName(c.words[0]) }); len(all) == 0 {
			return nil, noSuchMemory(c.words[0])
		}
	}
	files, texts := []memoryJSON{}, []string{}
	for _, m := range all {
		files = append(files, memoryJSON{m.Name, m.Content, view.Timestamp(m.Updated)})
		texts = append(texts, fmt.Sprintf("==> %s (%s) <==\n%s\n", m.Name, view.Ago(m.Updated), strings.TrimSuffix(m.Content, "\n")))
	}
	result := &view.Result{JSON: files, Text: printable.Text(strings.Join(texts, "\n"))}
	if len(c.words) > 0 {
		result.JSON, result.Text = files[0], printable.Text(all[0].Content)
	} else if len(all) == 0 {
		result.Remarks = []string{"the memory is empty; agents with `memory: true` in the gateway's config fill it"}
	}
	return result, nil
}

func (g memoryGroup) remove(ctx context.Context, c *call) (*view.Result, error) {
	var err error
	if len(c.words) == 0 {
		err = g.store.ForgetMemories(ctx, c.ref.Owner)
	} else {
		err = g.store.ChangeMemories(ctx, c.ref.Owner, 0, func(files map[string]string) error {
			if _, found := files[memoryName(c.words[0])]; !found {
				return noSuchMemory(c.words[0])
			}
			delete(files, memoryName(c.words[0]))
			return nil
		})
	}
	if err != nil {
		return nil, err
	}
	return &view.Result{JSON: map[string]bool{"removed": true}}, nil
}
