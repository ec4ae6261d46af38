package bare

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

const stateFile = "saved"

func (v *vm) Suspend(ctx context.Context) error {
	state, err := os.Create(filepath.Join(v.qemu.dir, stateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	q := follow(ctx, v.qemu)
	for _, step := range []step{
		q.call("stop", object{}),
		func(ctx context.Context) error { return q.monitor.SendFile(ctx, stateFile, state) },
		q.call("migrate-set-capabilities", object{"capabilities": []object{{"capability": "events", "state": true}}}),
		q.call("migrate-set-parameters", object{"max-bandwidth": 1024 * units.GiB}),
		q.call("migrate", object{"uri": "fd:" + stateFile}),
		q.await("MIGRATION", "completed"),
	} {
		if err := step(ctx); err != nil {
			return q.explain(err)
		}
	}
	q.process.Kill()
	q.port.Close()
	// The file is written out now, so that this does not go on during the restore.
	return state.Sync()
}

// Wake starts a QEMU that reads the file and runs the guest with no command. It checks no
// checksum, and leaves the guest's clock behind.
func (v *vm) Wake(ctx context.Context) error {
	state, err := os.Open(filepath.Join(v.qemu.dir, stateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	q := &qemu{dir: v.qemu.dir, taps: v.qemu.taps}
	if err := q.start(v.side, state, nil); err != nil {
		return err
	}
	v.qemu = q
	// The event RESUME ends the wait, unless it came before the monitor was ready.
	err = q.monitor.Await(ctx, time.Second, func() (bool, error) {
		var status struct{ Running bool }
		err := q.monitor.Call(ctx, "query-status", nil, &status)
		return status.Running, err
	})
	if err != nil {
		return q.explain(err)
	}
	return nil
}
