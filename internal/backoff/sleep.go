package backoff

import (
	"context"
	"time"
)

// Sleep waits for d, and reports whether it passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
