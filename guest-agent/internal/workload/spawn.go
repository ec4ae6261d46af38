package workload

import (
	"github.com/bellows-vm/bellows/guest-agent/internal/cgroup"
	"github.com/bellows-vm/bellows/guest-agent/internal/process"
)

// spawnProgram makes the program process 1, as in a container. That of an image with commands
// is not: they come before it, outlive it, and find it by its number, as under an init.
func (w *Workload) spawnProgram(spec process.Spec, stdio process.Stdio) (p *process.Process, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.commands) > 0 || !process.HasNamespaces() {
		return w.spawnIn(w.cgroup, spec, stdio)
	}
	err = stdio.HandTo(spec.User)
	if err != nil {
		return nil, err
	}
	// This tells systemd and others that the hardware is not theirs.
	spec.Env = process.MergeEnv([]string{"container=bellows"}, spec.Env)
	w.program, err = w.reaper.StartInit(spec, stdio, w.cgroup.Dir)
	return w.program, err
}

// Spawn starts a process that sees what the program does, and ends, at the latest, with its present run.
func (w *Workload) Spawn(spec process.Spec, stdio process.Stdio) (*process.Process, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.spawnIn(w.beside, spec, stdio)
}

// SpawnProbe is Spawn for a process whose use of CPU is no load.
func (w *Workload) SpawnProbe(spec process.Spec, stdio process.Stdio) (*process.Process, error) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return w.spawnIn(w.probes, spec, stdio)
}

func (w *Workload) spawnIn(group cgroup.Run, spec process.Spec, stdio process.Stdio) (*process.Process, error) {
	err := stdio.HandTo(spec.User)
	if err != nil {
		return nil, err
	}
	if w.program == nil {
		return w.reaper.Start(spec, stdio, group.Dir)
	}
	return w.reaper.StartBeside(w.program, spec, stdio, group.Dir)
}

// ProcDir returns the /proc in which the program's processes have the numbers that they know.
func (w *Workload) ProcDir() string {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.program == nil {
		return "/proc"
	}
	return w.program.Path("root/proc")
}
