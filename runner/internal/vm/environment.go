package vm

import (
	"fmt"

	"github.com/bellows-vm/bellows/internal/datadir"
	"github.com/bellows-vm/bellows/internal/environment"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// workloadToBoot returns a machine's workload with the present values of its ConfigMaps and Secrets.
func workloadToBoot(m runnerapi.Machine) (w guestapi.Workload, err error) {
	files := map[string][]guestapi.File{}
	for _, s := range m.EnvSources {
		files[s.Disk], err = datadir.Read(s.Source)
		if err != nil {
			return w, fmt.Errorf("read the variables of %s: %w", s.Object, err)
		}
	}
	w = m.Workload
	w.Env, err = environment.Resolve(w, m.EnvSources, files)
	return w, err
}
