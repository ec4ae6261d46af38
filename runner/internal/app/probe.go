package app

import (
	"context"
	"encoding/json"
	"os"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
)

// Probe writes what a start of QEMU shows of this host to the final file or, without one, to the output.
func Probe(o Options) error {
	if o.InContainer {
		// The start of QEMU tells whether it can do without.
		_ = qemu.ShareKVM()
	}
	host, err := qemu.Probe(context.Background(), o.QEMU, runnerapi.Machine{Accelerate: true})
	if err != nil {
		host.NoQEMU = err.Error()
	}
	data, err := json.Marshal(host.Host)
	if err != nil {
		return err
	}
	if o.FinalFile != "" {
		return os.WriteFile(o.FinalFile, data, 0o600)
	}
	_, err = o.Output.Write(append(data, '\n'))
	return err
}
