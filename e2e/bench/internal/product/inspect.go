package product

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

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
	running, _, err := s.Start(ctx)
	if err != nil {
		return m, err
	}
	defer func() { err = errors.Join(err, running.Close()) }()
	object, err := s.Host.Get(ctx, vmName)
	if err != nil {
		return m, err
	}
	m.MachineStatus = *object.Status.Machine
	m.QEMUArgs, err = qemuArgs()
	return m, err
}

func qemuArgs() ([]string, error) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // Only a bad pattern fails.
	for _, file := range files {
		// A process that has just ended reads as empty.
		data, _ := os.ReadFile(file)
		args := strings.Split(strings.TrimSuffix(string(data), "\x00"), "\x00")
		if slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "guest="+vmName+",") }) {
			return args, nil
		}
	}
	return nil, fmt.Errorf("found no QEMU that is named %s", vmName)
}
