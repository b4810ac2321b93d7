package model

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// Probe makes one short request that offers a tool, as a run's would, and waits for no retry.
func (c *Client) Probe(ctx context.Context) error {
	once := New(c.cfg)
	once.attempts = 1
	_, err := once.Complete(ctx, Request{
		Instructions: "This is a test of the connection. Use no tool.",
		Messages:     []Message{{Role: RoleUser, Text: "Reply with the word OK."}},
		Tools:        []Tool{{Name: "wait", Description: "Does nothing.", Parameters: json.RawMessage(`{"type":"object","properties":{}}`)}},
	}, Observer{})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the model endpoint %s gave no whole answer in time; %s", c.host, tryAgain)
	}
	return err
}
