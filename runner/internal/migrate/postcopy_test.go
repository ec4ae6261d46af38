package migrate

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// slowSender sends a byte a second for so long.
type slowSender struct {
	SourceQEMU
	began    time.Time
	sendsFor time.Duration
}

func (slowSender) ContinueMigration(context.Context) error { return nil }

func (q slowSender) Migration(context.Context) (m qemu.Migration, _ error) {
	m.Status = migrationPostCopy
	m.RAM.Transferred = units.Bytes(min(time.Since(q.began), q.sendsFor).Seconds())
	return m, nil
}

func TestPostCopyWaitsForItsTargetWhileMemoryIsSent(t *testing.T) {
	const loadsIn = 5 * recoveryTimeout
	for sendsFor, wantLost := range map[time.Duration]bool{
		loadsIn: false, loadsIn - recoveryTimeout/2: false, loadsIn - 2*recoveryTimeout: true,
	} {
		synctest.Test(t, func(t *testing.T) {
			s := Source{
				SourceConfig: SourceConfig{
					QEMU:   slowSender{began: time.Now(), sendsFor: sendsFor},
					Report: func(runnerapi.Migration) {},
				},
				control: t.Context(), closeControl: func() {}, closeTunnels: func() {},
			}
			defer time.AfterFunc(loadsIn, func() { s.target.Set(targetState{Received: true}) }).Stop()
			err := s.beginPostCopy(t.Context())
			if (err != nil) != wantLost {
				t.Errorf("memory is sent for %s and the target is ready after %s: got %v", sendsFor, loadsIn, err)
			}
		})
	}
}
