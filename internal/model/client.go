// Package model is a streaming client for OpenAI-compatible endpoints, on Chat Completions and Responses.
package model

import (
	"context"
	"errors"

	"devgate/internal/config"
)

// ErrContextOverflow matches the error for a conversation that does not fit the model's context window.
var ErrContextOverflow = errors.New("the conversation does not fit the model's context window")

// Client talks to one model. It is safe for concurrent use.
type Client struct{ cfg config.Model }

// New returns a client for cfg.
func New(cfg config.Model) *Client { return &Client{cfg: cfg} }

// Complete asks for the next message. Its errors are fit to show to users; when ctx ends it returns ctx.Err().
func (c *Client) Complete(ctx context.Context, req Request, obs Observer) (Reply, error) {
	return Reply{}, errors.ErrUnsupported
}
