package acp

import (
	"context"
	"strings"
	"time"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/agent"
	"devgate/internal/config"
	"devgate/internal/printable"
	"devgate/internal/store"
)

// A session is an editor's view of one of the box's conversations. Its id is the conversation's name. In ids that
// editors have kept from older gateways, a colon and digits follow.
type session struct {
	conversation string
	// dir is a path on the editor's machine, which the box may have too.
	dir     string
	servers map[string]config.MCPServer
}

const (
	// sessionPrefix starts the names of the conversations that editors begin.
	sessionPrefix = "editor-"
	maxSessions   = 1024
	maxPath       = 4096
	// maxReplayed is how many of a conversation's runs a load shows.
	maxReplayed = 100
)

// NewSession leaves the box alone until the first prompt, because editors open a session as soon as they start.
func (s *server) NewSession(_ context.Context, request sdk.NewSessionRequest) (sdk.NewSessionResponse, error) {
	id := sdk.SessionId(sessionPrefix + store.NewID())
	return sdk.NewSessionResponse{SessionId: id}, s.open(id, request.Cwd, request.McpServers)
}

func (s *server) ResumeSession(ctx context.Context, request sdk.ResumeSessionRequest) (sdk.ResumeSessionResponse, error) {
	_, err := s.reopen(ctx, request.SessionId, request.Cwd, request.McpServers)
	return sdk.ResumeSessionResponse{}, err
}

// LoadSession shows the conversation so far, whoever had it.
func (s *server) LoadSession(ctx context.Context, request sdk.LoadSessionRequest) (sdk.LoadSessionResponse, error) {
	history, err := s.reopen(ctx, request.SessionId, request.Cwd, request.McpServers)
	for _, info := range history {
		v := &view{server: s, session: request.SessionId, replay: true}
		switch {
		case err != nil:
		case info.Status == agent.Running:
			err = v.send(ctx, sdk.UpdateUserMessageText(info.Task), aside("Run "+info.ID+" is still going."))
		default:
			_, err = s.config.Runner.Attach(ctx, info, func(event agent.Event) error { return v.show(ctx, event) })
		}
	}
	return sdk.LoadSessionResponse{}, internal(err)
}

func (s *server) reopen(ctx context.Context, id sdk.SessionId, dir string, servers []sdk.McpServer) ([]agent.Info, error) {
	if err := s.config.Authorize(ctx); err != nil {
		return nil, internal(err)
	}
	name, _, _ := strings.Cut(string(id), ":")
	history, err := s.config.Runner.History(ctx, s.config.Ref, name, maxReplayed)
	switch {
	case err != nil:
		return nil, internal(err)
	// A session that has had no prompt yet has left no trace.
	case len(history) == 0 && name != agent.DefaultConversation && !strings.HasPrefix(name, sessionPrefix) || len(id) > maxPath:
		return nil, invalid("thread %s has no session %.60q; session/list has those that it has", s.config.Ref.Thread, id)
	}
	if err := s.open(id, dir, servers); err != nil {
		return nil, err
	}
	return history, nil
}

func (s *server) open(id sdk.SessionId, dir string, servers []sdk.McpServer) error {
	if len(dir) > maxPath {
		return invalid("cwd is over the limit of %d bytes", maxPath)
	}
	opened := session{dir: dir}
	opened.conversation, _, _ = strings.Cut(string(id), ":")
	var err error
	if opened.servers, err = s.serversOf(servers); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, known := s.sessions[id]; !known && len(s.sessions) == maxSessions {
		return invalid("this connection has its limit of %d sessions; connect again", maxSessions)
	}
	s.sessions[id] = opened
	return nil
}

// ListSessions takes no notice of cwd, which is a folder of the editor's: the login has chosen the box.
func (s *server) ListSessions(ctx context.Context, request sdk.ListSessionsRequest) (sdk.ListSessionsResponse, error) {
	response := sdk.ListSessionsResponse{Sessions: []sdk.SessionInfo{}}
	if err := s.config.Authorize(ctx); err != nil {
		return response, internal(err)
	}
	runs, err := s.config.Runner.Conversations(ctx, s.config.Ref)
	for _, run := range runs {
		info := sdk.SessionInfo{
			SessionId: sdk.SessionId(run.Conversation), Cwd: run.Dir, UpdatedAt: new(run.Updated.UTC().Format(time.RFC3339)),
			Title: new(printable.Line(run.Conversation + ": " + strings.Join(strings.Fields(run.Task), " "))),
		}
		if request.Cwd != nil {
			info.Cwd = *request.Cwd
		}
		response.Sessions = append(response.Sessions, info)
	}
	return response, internal(err)
}

func (s *server) session(id sdk.SessionId) (session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	found, ok := s.sessions[id]
	if !ok {
		return found, invalid("there is no session %.60q on this connection; start one with session/new", id)
	}
	return found, nil
}
