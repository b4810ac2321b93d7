// Package mcpclient uses an MCP server that may die, hang or flood, and keeps its credentials out of all that it returns.
package mcpclient

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"devgate/devbox"
	"devgate/internal/config"
)

const (
	startPatience = time.Minute
	callPatience  = 5 * time.Minute
	// endPatience is how long a server has to end by itself.
	endPatience = time.Second
	// maxStarts bounds how often one client starts its server.
	maxStarts  = 4
	maxListed  = 1000
	maxMessage = 16 << 20

	// handshakeVersion is tried first, because older servers may die of the request with which newer versions begin.
	handshakeVersion = "2025-11-25"
)

// Config is what a Client needs.
type Config struct {
	Server config.MCPServer
	// Box is for a server that is not beside the gateway.
	Box interface {
		Start(context.Context, devbox.Command) (*devbox.Process, error)
		Dial(ctx context.Context, address string) (devbox.Conn, error)
	}
	// Notify tells the user what the server did, in words that follow its name. Log is for the operator.
	Notify func(string)
	Log    *slog.Logger
}

// Client has one server, which it starts again for the next call if it has ended. It is safe for concurrent use.
type Client struct {
	config Config
	// credentials are taken out of results, and private values out of errors as well.
	credentials, private *strings.Replacer
	// turn guards the fields below, and is held while the server starts.
	turn   chan struct{}
	link   *link
	starts int
}

// link is one life of the server.
type link struct {
	session *sdk.ClientSession
	// ctx ends with the reason why the server is of no more use.
	ctx  context.Context
	fail context.CancelCauseFunc
	// tasks counts what must end with it.
	tasks sync.WaitGroup
}

var errClosed = errors.New("it was closed")

// New returns a client, which the caller closes.
func New(c Config) *Client {
	credentials, private := secretsOf(c.Server)
	return &Client{config: c, credentials: credentials, private: private, turn: make(chan struct{}, 1)}
}

// List starts the server, and returns its tools and its instructions.
func (c *Client) List(ctx context.Context) (tools []Tool, instructions string, err error) {
	err = c.use(ctx, startPatience, func(ctx context.Context, session *sdk.ClientSession) error {
		hello := session.InitializeResult()
		if instructions = c.credentials.Replace(hello.Instructions); hello.Capabilities != nil && hello.Capabilities.Tools == nil {
			return errors.New("it offers no tools")
		}
		size := 0
		for listed, err := range session.Tools(ctx, nil) {
			if err != nil {
				return err
			}
			tool := c.tool(listed)
			if size += len(tool.Name) + len(tool.Description) + len(tool.Schema); size > maxMessage || len(tools) == maxListed {
				return fmt.Errorf("its list is over the limit of %d tools or %v", maxListed, config.Size(maxMessage))
			}
			tools = append(tools, tool)
		}
		return nil
	})
	return tools, instructions, err
}

// Call uses a tool, at most once.
func (c *Client) Call(ctx context.Context, tool Tool, arguments json.RawMessage) (result Result, err error) {
	err = c.use(ctx, callPatience, func(ctx context.Context, session *sdk.ClientSession) error {
		reply, err := session.CallTool(ctx, &sdk.CallToolParams{Name: tool.id, Arguments: arguments})
		if err == nil {
			result = c.result(reply)
		}
		return err
	})
	return result, err
}

func (c *Client) use(ctx context.Context, patience time.Duration, do func(context.Context, *sdk.ClientSession) error) error {
	l, err := c.connect(ctx)
	if err == nil {
		err = c.within(ctx, l, patience, func(ctx context.Context) error { return do(ctx, l.session) })
	}
	if err != nil {
		return errors.New(c.describe(err))
	}
	return nil
}

func (c *Client) describe(err error) string {
	return fmt.Sprintf("%.2000s", c.private.Replace(err.Error()))
}

// within gives do a limited time, and prefers the cause of a failure to what the SDK makes of it.
func (c *Client) within(ctx context.Context, l *link, patience time.Duration, do func(context.Context) error) error {
	patience = cmp.Or(time.Duration(c.config.Server.Timeout), patience)
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it gave no answer in %v (its timeout)", config.Duration(patience)))
	defer cancel()
	err := do(ctx)
	if err == nil {
		return nil
	}
	if errors.Is(err, sdk.ErrConnectionClosed) || errors.Is(err, sdk.ErrSessionMissing) {
		l.fail(err)
	}
	return cmp.Or(context.Cause(ctx), context.Cause(l.ctx), err)
}

func (c *Client) connect(ctx context.Context) (*link, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	switch {
	case c.config.Server.Problem != "":
		return nil, errors.New(c.config.Server.Problem)
	case c.link != nil && c.link.ctx.Err() == nil:
		return c.link, nil
	case c.starts == maxStarts:
		return nil, fmt.Errorf("it has ended %d times, and is not started again in this run", maxStarts)
	case c.link != nil:
		c.config.Notify("is started again: " + c.describe(context.Cause(c.link.ctx)))
		c.link.close()
	}
	c.starts++
	err := c.start(ctx, handshakeVersion)
	if refusal, ok := errors.AsType[*jsonrpc.Error](err); ok &&
		(refusal.Code == sdk.CodeUnsupportedProtocolVersion || refusal.Code == jsonrpc.CodeMethodNotFound) {
		err = c.start(ctx, "")
	}
	return c.link, err
}

func (c *Client) start(ctx context.Context, version string) error {
	l := &link{}
	l.ctx, l.fail = context.WithCancelCause(context.Background())
	c.link = l
	err := c.within(ctx, l, startPatience, func(ctx context.Context) (err error) {
		var transport sdk.Transport = &stream{client: c, link: l}
		if c.config.Server.URL != "" {
			transport = c.overHTTP(l)
		}
		// The SDK may wait for a server that it gives up on.
		defer context.AfterFunc(ctx, func() { l.fail(context.Cause(ctx)) })()
		client := sdk.NewClient(&sdk.Implementation{Name: "devgate", Version: "1"}, &sdk.ClientOptions{Capabilities: &sdk.ClientCapabilities{}})
		l.session, err = client.Connect(ctx, transport, &sdk.ClientSessionOptions{ProtocolVersion: version})
		return err
	})
	if err != nil {
		l.fail(err)
		l.close()
	}
	return err
}

// close lets the server end, ends it if it does not, and waits for that.
func (l *link) close() {
	if l.session != nil {
		defer time.AfterFunc(endPatience, func() { l.fail(errClosed) }).Stop()
		_ = l.session.Close()
	}
	l.fail(errClosed)
	l.tasks.Wait()
}

// Close ends the server. No call may be under way, or follow.
func (c *Client) Close() {
	if c.link != nil {
		c.link.close()
	}
}

// quote returns a server's own words as the end of a message. Those from beside the gateway are for its operator alone.
func (c *Client) quote(what, words string) string {
	const most = 500
	text := strings.TrimSpace(c.private.Replace(words))
	text = text[max(len(text)-most, 0):]
	switch {
	case text == "":
		return ""
	case c.config.Server.BesideGateway():
		c.config.Log.Warn("an MCP server has a fault", what, text)
		return " (the gateway's log has its " + what + ")"
	}
	return fmt.Sprintf("; its %s: %q", what, text)
}
