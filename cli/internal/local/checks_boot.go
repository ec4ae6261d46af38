package local

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/systemd"
)

// checkBoot tells whether the VMs that should run will come back.
func (h Host) checkBoot(ctx context.Context) backend.Finding {
	var wanted []string
	watcher, unwatched := store.WatcherOf(h.Home), false
	dirs, _ := store.ListVMs(h.Home)
	for _, dir := range dirs {
		s, err := loadStanding(dir)
		if err != nil {
			continue
		}
		running := dir.Locked() && s.intent.State != store.Stopped && s.intent.Service == ""
		if running || s.startsAtBoot() {
			wanted = append(wanted, dir.Name())
		}
		unwatched = unwatched || s.needsWatching(dir.Locked()) && !watcher.Running()
	}
	unit, lacking := bootUnit(ctx, watcher)
	switch {
	case unwatched:
		return backend.Fail("no watcher runs, so a VM whose supervisor is killed will not restart", "bellows host start")
	case lacking.Fix == "":
		return backend.Pass("%s stops and starts VMs with the host", unit.Name)
	case wanted == nil:
		return backend.Pass("no VM should run; for those that will: %s", lacking.Fix)
	default:
		return backend.Fail(
			fmt.Sprintf("a reboot will not bring back %s: %s", strings.Join(wanted, ", "), lacking.Detail), lacking.Fix)
	}
}

// bootUnit returns the unit that starts this host's VMs, or what it lacks.
func bootUnit(ctx context.Context, watcher store.WatcherDir) (unit systemd.Unit, lacking backend.Finding) {
	if !systemd.Running() {
		return unit, backend.Fail("this host has no systemd", "run bellows host start at boot, and host stop at shutdown")
	}
	fix := "systemctl enable --now bellows"
	if os.Geteuid() != 0 {
		fix = "loginctl enable-linger, and systemctl --user enable --now bellows"
	}
	data, _ := os.ReadFile(watcher.UnitFile())
	if json.Unmarshal(data, &unit) != nil {
		return unit, backend.Fail("no systemd unit has this $BELLOWS_HOME",
			fix+"; the unit's environment file must set any other $BELLOWS_HOME than the default")
	}
	manager := "--system"
	if unit.OfUser {
		manager = "--user"
	}
	for _, state := range []string{"enabled", "active"} {
		if exec.CommandContext(ctx, "systemctl", manager, "is-"+state, unit.Name).Run() != nil {
			return unit, backend.Fail(unit.Name+" is not "+state,
				fmt.Sprintf("systemctl %s enable --now %s", manager, unit.Name))
		}
	}
	if unit.OfUser && !systemd.Lingers() {
		return unit, backend.Fail("this user's units run only during a login", "loginctl enable-linger")
	}
	return unit, lacking
}
