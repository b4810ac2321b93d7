package acp

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"

	sdk "github.com/coder/acp-go-sdk"

	"devgate/internal/printable"
)

// server is the agent's side of one connection. It never calls the editor's fs/* or terminal/*: the files and
// commands are the box's.
type server struct {
	config Config
	conn   *sdk.AgentSideConnection
	stderr io.Writer

	mu       sync.Mutex
	sessions map[sdk.SessionId]session
	// consents has the user's answers about MCP servers, by the digest of their settings.
	consents map[[sha256.Size]byte]bool
}

const (
	codeInvalidParams = -32602
	codeInternalError = -32603
)

// invalid returns an error with its cause in the message, which is the part that editors show.
func invalid(format string, arguments ...any) error {
	return sdk.NewRequestError(codeInvalidParams, fmt.Sprintf(format, arguments...), nil)
}

// internal does the same for a failure that is not the editor's. err may be nil.
func internal(err error) error {
	if _, done := errors.AsType[*sdk.RequestError](err); done || err == nil {
		return err
	}
	return sdk.NewRequestError(codeInternalError, printable.Text(err.Error()), nil)
}

func (s *server) Initialize(context.Context, sdk.InitializeRequest) (sdk.InitializeResponse, error) {
	return sdk.InitializeResponse{
		ProtocolVersion: sdk.ProtocolVersionNumber,
		AgentInfo:       &sdk.Implementation{Name: "devgate", Version: s.config.Version},
		AgentCapabilities: sdk.AgentCapabilities{
			LoadSession: true, McpCapabilities: sdk.McpCapabilities{Http: true},
			PromptCapabilities:  sdk.PromptCapabilities{EmbeddedContext: true, Image: true},
			SessionCapabilities: sdk.SessionCapabilities{List: &sdk.SessionListCapabilities{}, Resume: &sdk.SessionResumeCapabilities{}},
		},
		AuthMethods: []sdk.AuthMethod{},
	}, nil
}

// Authenticate has nothing to do: the SSH key has said who the user is.
func (*server) Authenticate(context.Context, sdk.AuthenticateRequest) (sdk.AuthenticateResponse, error) {
	return sdk.AuthenticateResponse{}, nil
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

func (*server) SetSessionConfigOption(context.Context, sdk.SetSessionConfigOptionRequest) (sdk.SetSessionConfigOptionResponse, error) {
	return sdk.SetSessionConfigOptionResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetConfigOption)
}

func (*server) SetSessionMode(context.Context, sdk.SetSessionModeRequest) (sdk.SetSessionModeResponse, error) {
	return sdk.SetSessionModeResponse{}, sdk.NewMethodNotFound(sdk.AgentMethodSessionSetMode)
}
