package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"devgate/agent"
	"devgate/internal/printable"
	"devgate/internal/store"
)

func memoryCommands() []spec {
	return []spec{
		{
			name: "memory show", usage: "[FILE]", summary: "Show what the agent has kept across threads.",
			most: 1, unrestricted: true, define: plain(showMemory),
		},
		{
			name: "memory rm", usage: "[FILE]", summary: "Have the agent forget one file of its memory, or all.",
			most: 1, unrestricted: true, define: plain(removeMemory),
		},
	}
}

type memoryJSON struct {
	Name    string `json:"name"`
	Content string `json:"content"`
	Updated string `json:"updated"`
}

func (c *call) memoryName() string { return strings.TrimPrefix(c.words[0], agent.MemoryFolder+"/") }

func noSuchMemory(name string) error {
	return &failure{status: statusFailed, code: "not_found", err: fmt.Errorf("the memory has no file %.140q; `memory show` gives all", name)}
}

func showMemory(ctx context.Context, c *call) error {
	all, err := c.Runner.Memories(ctx, c.ref.Owner)
	if err != nil {
		return err
	}
	if len(c.words) > 0 {
		if all = slices.DeleteFunc(all, func(m store.Memory) bool { return m.Name != c.memoryName() }); len(all) == 0 {
			return noSuchMemory(c.words[0])
		}
	}
	files, texts := []memoryJSON{}, []string{}
	for _, m := range all {
		files = append(files, memoryJSON{m.Name, m.Content, timestamp(m.Updated)})
		texts = append(texts, fmt.Sprintf("==> %s (%s) <==\n%s\n", m.Name, ago(m.Updated), strings.TrimSuffix(m.Content, "\n")))
	}
	switch {
	case c.json && len(c.words) > 0:
		return c.printJSON(files[0])
	case c.json:
		return c.printJSON(files)
	case len(c.words) > 0:
		texts = []string{all[0].Content}
	case len(all) == 0:
		c.notify("the memory is empty; agents with `memory: true` in the gateway's config fill it")
	}
	_, err = fmt.Fprint(c.Stdout, printable.Text(strings.Join(texts, "\n")))
	return err
}

func removeMemory(ctx context.Context, c *call) (err error) {
	if len(c.words) == 0 {
		err = c.Store.ForgetMemories(ctx, c.ref.Owner)
	} else {
		err = c.Store.ChangeMemories(ctx, c.ref.Owner, 0, func(files map[string]string) error {
			if _, found := files[c.memoryName()]; !found {
				return noSuchMemory(c.words[0])
			}
			delete(files, c.memoryName())
			return nil
		})
	}
	if err == nil && c.json {
		return c.printJSON(map[string]bool{"removed": true})
	}
	return err
}
