package model

import "time"

// Hurry shortens the client's waits.
func (c *Client) Hurry(idle time.Duration) *Client {
	c.backoff, c.idle = time.Millisecond, idle
	return c
}
