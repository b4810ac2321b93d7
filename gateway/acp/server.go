package acp

import (
	"context"
	"fmt"
	"io"
	"sync"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/internal/store"
)

// server is the agent's side of one connection. It never calls the editor's fs/* or terminal/*: the files and
// commands are the box's.
type server struct {
	config Config
	conn   *sdk.AgentSideConnection
	stderr io.Writer

	mu       sync.Mutex
	sessions map[sdk.SessionId]session
}

type session struct {
	// dir is a path on the editor's machine, which the box may have too.
	dir string
}

const (
	maxSessions = 1024
	maxPath     = 4096

	codeInvalidParams = -32602
	codeInternalError = -32603
)

// invalid returns an error with its cause in the message, which is the part that editors show.
func invalid(format string, arguments ...any) error {
	return sdk.NewRequestError(codeInvalidParams, fmt.Sprintf(format, arguments...), nil)
}

func (s *server) Initialize(context.Context, sdk.InitializeRequest) (sdk.InitializeResponse, error) {
	return sdk.InitializeResponse{
		ProtocolVersion:   sdk.ProtocolVersionNumber,
		AgentInfo:         &sdk.Implementation{Name: "devgate", Version: s.config.Version},
		AgentCapabilities: sdk.AgentCapabilities{PromptCapabilities: sdk.PromptCapabilities{EmbeddedContext: true}},
		AuthMethods:       []sdk.AuthMethod{},
	}, nil
}

// Authenticate has nothing to do: the SSH key has said who the user is.
func (*server) Authenticate(context.Context, sdk.AuthenticateRequest) (sdk.AuthenticateResponse, error) {
	return sdk.AuthenticateResponse{}, nil
}

// NewSession leaves the box alone until the first prompt, because editors open a session as soon as they start.
func (s *server) NewSession(_ context.Context, request sdk.NewSessionRequest) (sdk.NewSessionResponse, error) {
	if len(request.Cwd) > maxPath {
		return sdk.NewSessionResponse{}, invalid("cwd is over the limit of %d bytes", maxPath)
	}
	if len(request.McpServers) > 0 {
		fmt.Fprintln(s.stderr, "devgate: the agent does not use the editor's MCP servers")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.sessions) == maxSessions {
		return sdk.NewSessionResponse{}, invalid("this connection has its limit of %d sessions; connect again", maxSessions)
	}
	id := sdk.SessionId(store.NewID())
	s.sessions[id] = session{dir: request.Cwd}
	return sdk.NewSessionResponse{SessionId: id}, nil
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

// Cancel has nothing to do: the SDK ends the context of the session's prompt.
func (*server) Cancel(context.Context, sdk.CancelNotification) error { return nil }

// The SDK asks for the methods below, which belong to capabilities that Initialize does not offer.

func (*server) Logout(context.Context, sdk.LogoutRequest) (sdk.LogoutResponse, error) {
	return sdk.LogoutResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodLogout)
}

func (*server) CloseSession(context.Context, sdk.CloseSessionRequest) (sdk.CloseSessionResponse, error) {
	return sdk.CloseSessionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionClose)
}

func (*server) DeleteSession(context.Context, sdk.DeleteSessionRequest) (sdk.DeleteSessionResponse, error) {
	return sdk.DeleteSessionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionDelete)
}

func (*server) ListSessions(context.Context, sdk.ListSessionsRequest) (sdk.ListSessionsResponse, error) {
	return sdk.ListSessionsResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionList)
}

func (*server) ResumeSession(context.Context, sdk.ResumeSessionRequest) (sdk.ResumeSessionResponse, error) {
	return sdk.ResumeSessionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionResume)
}

func (*server) SetSessionConfigOption(context.Context, sdk.SetSessionConfigOptionRequest) (sdk.SetSessionConfigOptionResponse, error) {
	return sdk.SetSessionConfigOptionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetConfigOption)
}

func (*server) SetSessionMode(context.Context, sdk.SetSessionModeRequest) (sdk.SetSessionModeResponse, error) {
	return sdk.SetSessionModeResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetMode)
}
