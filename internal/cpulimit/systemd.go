package cpulimit

import (
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/internal/systemd"
)

const serviceSettings = "Delegate=cpu, DelegateSubgroup=vm and an ExecStop= that runs bellows stop"

// needsScope decides from a unit's properties whether QEMU, now in the cgroup own, must move to a new scope. It leaves
// a login session or terminal. It stays in a service or a scope with limits, which must then allow a quota below it.
//
// systemd fails to list a threaded cgroup. It then takes the unit for empty, and follows SIGTERM
// with SIGKILL at once. So only ExecStop= gives the guest time to shut down.
func needsScope(u systemd.Unit, own string, properties systemd.Properties) (bool, error) {
	if u.IsService() {
		// ExecStop= runs in a child of the unit's cgroup, which can hold no process beside a threaded one.
		inSubgroup := own != properties["ControlGroup"]
		if properties["Delegate"] != true || !inSubgroup || !properties.StopsVMs() {
			return false, fmt.Errorf("the systemd unit %s, which contains QEMU, needs %s", u.Name, serviceSettings)
		}
		return false, nil
	}
	if properties.Limited() {
		return false, fmt.Errorf("QEMU runs in the systemd scope %s, which has resource limits: use a service with %s",
			u.Name, serviceSettings)
	}
	return true, nil
}

// delegatedCgroup returns a cgroup that has the process pid, and below which the caller may make
// others. The process is in own, as the caller is. If it takes a new scope, that gets the name.
func delegatedCgroup(own, name string, pid int) (string, error) {
	u := systemd.UnitOf(own)
	if u.Name == "" || !systemd.Running() {
		return own, nil
	}
	properties, err := u.Properties()
	if err != nil {
		return "", err
	}
	move, err := needsScope(u, own, properties)
	switch {
	case err != nil:
		return "", err
	case move:
		return startScope(u, name+".scope", pid)
	default:
		top, _ := properties["ControlGroup"].(string)
		return own, enableCPUController(top, own)
	}
}

// startScope asks the system's manager if the caller is root, and otherwise the user's.
func startScope(from systemd.Unit, name string, pid int) (cgroup string, err error) {
	scope := systemd.Scope{
		Unit:        systemd.Unit{Name: name, OfUser: from.OfUser || os.Geteuid() != 0},
		Description: "QEMU of a Bellows VM", PIDs: []int{pid}, Delegate: []string{"cpu"},
	}
	// Units stop in reverse, so the runner has QEMU for as long as it needs. A user's manager is
	// itself in the slice of that user's logins, and stops after them.
	if from.Slice != "" && from.OfUser == scope.OfUser {
		scope.Slice, scope.Before = from.Slice, []string{from.Name}
	}
	if err := scope.Start(); err != nil {
		return "", err
	}
	_, cgroup, err = cgroupsOf(pid)
	return cgroup, err
}
