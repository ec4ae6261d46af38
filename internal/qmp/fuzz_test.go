package qmp_test

import (
	"context"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/internal/sockets"
)

func FuzzACallEndsWhateverQEMUSays(f *testing.F) {
	f.Add([]byte(`{"QMP": {}}{"event": "STOP"}{"return": {"status": "paused"}, "id": "1"}`))
	f.Add([]byte(`{"error": {"class": "GenericError", "desc": "no"}, "id": "1"}{"return": 1, "id": "1"}`))
	f.Add([]byte(`{"id": 1, "return": [`))
	f.Fuzz(func(t *testing.T, said []byte) {
		ours, theirs, err := sockets.UnixPair()
		if err != nil {
			t.Fatal(err)
		}
		m := qmp.New(ours)
		defer m.Disconnect() //nolint:errcheck // It may have closed itself.
		go func() {
			defer theirs.Close()
			_, _ = theirs.Read(make([]byte, 1024))
			_, _ = theirs.Write(said)
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for range 2 {
			var result struct{ Status string }
			_ = m.Call(ctx, "query-status", nil, &result)
			if ctx.Err() != nil {
				t.Fatal("a call outlasted QEMU")
			}
		}
	})
}
