package bare

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/bellows-vm/bellows/proto/units"
)

const stateFile = "saved"

// migratesToFiles reports whether a version of QEMU has file: addresses. An older one takes
// the file as fd:, which QEMU 11 refuses.
func migratesToFiles(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err != nil || major > 8 || major == 8 && minor >= 2
}

func (v *vm) Suspend(ctx context.Context) error {
	state, err := os.Create(filepath.Join(v.qemu.dir, stateFile))
	if err != nil {
		return err
	}
	defer state.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	q := follow(ctx, v.qemu)
	steps, uri := []step{q.call("stop", object{})}, "file:"+stateFile
	if !migratesToFiles(v.side.QEMUVersion) {
		steps = append(steps, func(ctx context.Context) error { return q.monitor.SendFile(ctx, stateFile, state) })
		uri = "fd:" + stateFile
	}
	for _, step := range append(steps,
		q.call("migrate-set-capabilities", object{"capabilities": []object{{"capability": "events", "state": true}}}),
		q.call("migrate-set-parameters", object{"max-bandwidth": 1024 * units.GiB}),
		q.call("migrate", object{"uri": uri}),
		q.await("MIGRATION", "completed"),
	) {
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
	if migratesToFiles(v.side.QEMUVersion) {
		err = q.start(v.side, nil, []string{"-incoming", "file:" + stateFile})
	} else {
		err = q.start(v.side, state, []string{"-incoming", "fd:3"})
	}
	if err != nil {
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
