// Package await has the short waits that would each be a select.
package await

import (
	"context"
	"time"
)

// Sleep lets d pass, or returns the cause with which ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	if For(ctx.Done(), d) {
		return context.Cause(ctx)
	}
	return nil
}

// For reports whether event is closed within patience.
func For(event <-chan struct{}, patience time.Duration) bool {
	select {
	case <-event:
		return true
	case <-time.After(patience):
		return false
	}
}

// IsOver reports whether event is closed by now.
func IsOver(event <-chan struct{}) bool {
	select {
	case <-event:
		return true
	default:
		return false
	}
}
