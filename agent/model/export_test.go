package model

import (
	"net/http"
	"time"

	"github.com/openai/openai-go/v3/option"
)

// Hurry shortens the client's waits.
func (c *Client) Hurry(idle time.Duration) *Client {
	c.backoff, c.idle = time.Millisecond, idle
	return c
}

// Over has the client send its requests through transport.
func (c *Client) Over(transport http.RoundTripper) *Client {
	c.options = append(c.options, option.WithHTTPClient(&http.Client{Transport: transport}))
	return c
}
