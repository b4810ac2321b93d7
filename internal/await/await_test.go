package await

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, began := errors.New("time is up"), time.Now()
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, cause)
		defer cancel()
		if err := Sleep(ctx, time.Second); err != nil || time.Since(began) != time.Second || IsOver(ctx.Done()) {
			t.Errorf("a short sleep gives %v after %v", err, time.Since(began))
		}
		if err := Sleep(ctx, time.Hour); !errors.Is(err, cause) || time.Since(began) != time.Minute || !IsOver(ctx.Done()) {
			t.Errorf("a long sleep gives %v after %v", err, time.Since(began))
		}
	})
}
