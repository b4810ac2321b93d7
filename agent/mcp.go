package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"devgate/agent/internal/mcpclient"
	"devgate/agent/model"
	"devgate/devbox"
	"devgate/internal/config"
)

const (
	// maxServerTools leaves room for the agent's own among the 128 that OpenAI's endpoint takes.
	maxServerTools = 100
	maxToolName    = 64
	maxToolSchema  = 64 << 10
	// maxServerProse bounds a description, and a server's instructions.
	maxServerProse  = 8 << 10
	maxServerText   = 1 << 20
	maxServerImages = 8
)

// mcpServer is a server at work for one agent.
type mcpServer struct {
	name         string
	client       *mcpclient.Client
	tools        []mcpclient.Tool
	instructions string
	err          error
}

// mcpPart starts the agent's servers. One that fails costs only its own tools.
func (a *role) mcpPart(ctx context.Context) part {
	servers := a.mcpServers()
	sideBySide := func(do func(*mcpServer)) {
		var tasks sync.WaitGroup
		for _, s := range servers {
			tasks.Go(func() { do(s) })
		}
		tasks.Wait()
	}
	sideBySide(func(s *mcpServer) { s.tools, s.instructions, s.err = s.client.List(ctx) })
	p := part{end: func(error) { sideBySide(func(s *mcpServer) { s.client.Close() }) }}
	taken := map[string]bool{}
	for _, s := range servers {
		if s.err != nil {
			if ctx.Err() == nil {
				a.tellOfServer(s.name, fmt.Sprintf("cannot be used, so the run goes on without its tools: %v", s.err))
			}
			continue
		}
		tools, leftOut := s.offer(taken, maxServerTools-len(p.tools))
		if len(leftOut) > 0 {
			a.tellOfServer(s.name, fmt.Sprintf("has %d tools that are left out, such as %.100q: an agent takes %d from servers, each with a schema of up to %v",
				len(leftOut), leftOut[0], maxServerTools, config.Size(maxToolSchema)))
		}
		if p.tools = append(p.tools, tools...); len(tools) > 0 && s.instructions != "" {
			p.prompt += fmt.Sprintf("# What the MCP server %s says of its tools\n\n%s\n\n", s.name, asText(clip(s.instructions, maxServerProse)))
		}
	}
	return p
}

func (a *role) tellOfServer(name, what string) {
	a.journal.notify("the MCP server " + name + " " + what)
}

var (
	notInName   = regexp.MustCompile(`[^A-Za-z0-9_-]`)
	nameBreaker = regexp.MustCompile(`[^A-Za-z0-9-]+`)
)

// mcpServers returns the config's servers and then the request's, each in the order of their names.
func (a *role) mcpServers() (servers []*mcpServer) {
	add := func(name string, settings config.MCPServer) {
		servers = append(servers, &mcpServer{name: name, client: a.mcpClient(name, settings)})
	}
	for _, name := range slices.Sorted(maps.Keys(a.settings.MCPServers)) {
		add(name, a.settings.MCPServers[name])
	}
	if a.depth > 0 {
		return servers
	}
	for _, given := range slices.Sorted(maps.Keys(a.request.MCPServers)) {
		base := cmp.Or(strings.Trim(nameBreaker.ReplaceAllString(clip(given, 28), "_"), "_"), "editor")
		name := base
		for n := 2; slices.ContainsFunc(servers, func(s *mcpServer) bool { return s.name == name }); n++ {
			name = fmt.Sprintf("%s-%d", base, n)
		}
		// Only these fields, so that it runs in the box and has nothing of the gateway's.
		s := a.request.MCPServers[given]
		add(name, config.MCPServer{Command: s.Command, Args: s.Args, Env: s.Env, URL: s.URL, Headers: s.Headers, Timeout: s.Timeout})
	}
	return servers
}

func (a *role) mcpClient(name string, settings config.MCPServer) *mcpclient.Client {
	w := a.workspace
	return mcpclient.New(mcpclient.Config{
		Server: settings, Log: a.log().With("server", name), Notify: func(what string) { a.tellOfServer(name, what) },
		Start: func(ctx context.Context, command devbox.Command) (process *devbox.Process, err error) {
			command.Dir = w.dir
			err = w.retry(ctx, func() (err error) {
				process, err = w.box.Start(ctx, command)
				return err
			})
			return process, err
		},
		Dial: func(ctx context.Context, address string) (devbox.Conn, error) {
			if err := w.checkRunning(ctx); err != nil {
				return nil, err
			}
			return w.box.Dial(ctx, "tcp", address)
		},
	})
}

// offer returns at most room of the server's tools, under names that are not taken, and the names of the rest.
func (s *mcpServer) offer(taken map[string]bool, room int) (tools []tool, leftOut []string) {
	// A name that is valid as it stands keeps it, since rules of approval go by names.
	key := func(t mcpclient.Tool) string { return fmt.Sprint(notInName.MatchString(t.Name), t.Name) }
	slices.SortStableFunc(s.tools, func(a, b mcpclient.Tool) int { return strings.Compare(key(a), key(b)) })
	for _, t := range slices.CompactFunc(s.tools, func(a, b mcpclient.Tool) bool { return a.Name == b.Name }) {
		name := serverToolName(s.name, t.Name, taken)
		if len(tools) == room || len(t.Schema) > maxToolSchema || taken[name] {
			leftOut = append(leftOut, t.Name)
			continue
		}
		taken[name] = true
		tools = append(tools, tool{
			Tool: model.Tool{Name: name, Description: asText(clip(t.Description, maxServerProse)), Parameters: t.Schema}, granted: true,
			prepare: func(call model.ToolCall) (action, error) { return s.prepare(t, call) },
		})
	}
	return tools, leftOut
}

func serverToolName(server, tool string, taken map[string]bool) string {
	name := "mcp__" + server + "__" + notInName.ReplaceAllString(tool, "_")
	if len(name) <= maxToolName && !taken[name] {
		return name
	}
	digest := sha256.Sum256([]byte(server + "\x00" + tool))
	suffix := fmt.Sprintf("_%x", digest[:4])
	return name[:min(len(name), maxToolName-len(suffix))] + suffix
}

func (s *mcpServer) prepare(t mcpclient.Tool, call model.ToolCall) (action, error) {
	arguments := strings.TrimSpace(call.Arguments)
	if err := decodeArguments(arguments, nil, &struct{}{}); err != nil {
		return action{}, err
	}
	if arguments == "" || arguments == "null" {
		arguments = "{}"
	}
	// Never KindRead, whatever the server says of the tool: such a call would be repeated after a crash.
	title := clip(fmt.Sprintf("%s: %s %s", s.name, t.Name, arguments), 300)
	return action{kind: KindOther, title: title, do: func(ctx context.Context) (result, error) {
		reply, err := s.client.Call(ctx, t, []byte(arguments))
		if err != nil {
			return result{}, fmt.Errorf("the call to the MCP server %s failed, and may or may not have had its effect: %w", s.name, err)
		}
		return serverResult(reply), nil
	}}, nil
}

func serverResult(reply mcpclient.Result) result {
	r := result{output: reply.Text, failed: reply.Failed}
	if len(r.output) > maxServerText {
		r.output = ends(r.output, maxServerText)
	}
	for i, picture := range reply.Images {
		if i == maxServerImages {
			r.output += fmt.Sprintf("\n[%d more images are left out]", len(reply.Images)-i)
			break
		}
		picture.MediaType = http.DetectContentType(picture.Data)
		if size, err := measurePicture(picture); err != nil {
			r.output += fmt.Sprintf("\n[image %d is left out: %v]", i+1, err)
		} else {
			r.output, r.images = r.output+fmt.Sprintf("\n[image %d: %s%s]", i+1, picture.MediaType, size), append(r.images, picture)
		}
	}
	if r.output = cmp.Or(strings.TrimLeft(r.output, "\n"), "[no output]"); r.failed {
		r.output = "Error: " + r.output
	}
	return r
}
