package product

import (
	"context"
	"errors"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// Machine is what Bellows runs a VM on.
type Machine struct {
	v1.MachineStatus
	// QEMUArgs is the command line that the runner gave QEMU.
	QEMUArgs []string
}

// Inspect boots a VM to see what it runs on.
func (s Side) Inspect(ctx context.Context) (m Machine, err error) {
	running, _, err := s.Run(ctx)
	if err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, running.Close()) }()
	object, err := s.Host.Get(ctx, running.name)
	if err != nil {
		return m, err
	}
	m.MachineStatus = *object.Status.Machine
	processes, err := running.Processes()
	if err != nil {
		return m, err
	}
	qemu, err := processes.Find(QEMU)
	m.QEMUArgs = qemu.args
	return m, err
}
