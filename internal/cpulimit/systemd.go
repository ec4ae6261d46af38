package cpulimit

import (
	"context"
	"fmt"
	"math"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"
	"github.com/godbus/dbus/v5"
)

const (
	systemdTimeout  = 30 * time.Second
	serviceSettings = "Delegate=cpu, DelegateSubgroup=vm and an ExecStop= that runs bellows stop"
)

// unit is the systemd unit that a cgroup belongs to.
type unit struct {
	name, slice string
	// ofUser is whether a user's systemd manages it, rather than the system's.
	ofUser bool
}

// unitOf returns no name for a cgroup that is in no unit.
func unitOf(cgroup string) (u unit) {
	slice, ofUser := "", false
	for name := range strings.SplitSeq(cgroup, "/") {
		switch kind := path.Ext(name); {
		case kind == ".slice":
			slice = name
		case kind == ".service" && strings.HasPrefix(name, "user@"):
			slice, ofUser = "", true
		case kind == ".service" || kind == ".scope":
			// Cgroups below a unit belong to that unit.
			return unit{name, slice, ofUser}
		}
	}
	return unit{}
}

// needsScope decides from a unit's properties whether QEMU, now in the cgroup own, must move to a new scope. It leaves
// a login session or terminal. It stays in a service or a scope with limits, which must then allow a quota below it.
//
// systemd fails to list a threaded cgroup. It then takes the unit for empty, and follows SIGTERM
// with SIGKILL at once. So only ExecStop= gives the guest time to shut down.
func needsScope(u unit, own string, properties map[string]any) (bool, error) {
	if path.Ext(u.name) == ".service" {
		stop, _ := properties["ExecStop"].([][]any)
		// ExecStop= runs in a child of the unit's cgroup, which can hold no process beside a threaded one.
		inSubgroup := own != properties["ControlGroup"]
		if properties["Delegate"] != true || !inSubgroup || !slices.ContainsFunc(stop, stopsVM) {
			return false, fmt.Errorf("the systemd unit %s, which contains QEMU, needs %s", u.name, serviceSettings)
		}
		return false, nil
	}
	limited := slices.ContainsFunc([]string{"MemoryMax", "MemoryHigh", "CPUQuotaPerSecUSec"}, func(limit string) bool {
		value, set := properties[limit].(uint64)
		return set && value != math.MaxUint64
	})
	if limited {
		return false, fmt.Errorf("QEMU runs in the systemd scope %s, which has resource limits: use a service with %s",
			u.name, serviceSettings)
	}
	return true, nil
}

var stopCommand = regexp.MustCompile(`\bbellows\s+stop\s`)

// stopsVM reports whether one of a unit's commands, which systemd gives as a path, the arguments
// and more, runs bellows stop.
func stopsVM(command []any) bool {
	if len(command) < 2 {
		return false
	}
	arguments, _ := command[1].([]string)
	return stopCommand.MatchString(strings.Join(arguments, " "))
}

// delegatedCgroup returns a cgroup that has the process pid, and below which the caller may make
// others. The process is in own, as the caller is. If it takes a new scope, that gets the name.
func delegatedCgroup(own, name string, pid int) (string, error) {
	u := unitOf(own)
	if u.name == "" || !util.IsRunningSystemd() {
		return own, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), systemdTimeout)
	defer cancel()
	manager, err := connect(ctx, u.ofUser)
	if err != nil {
		return "", err
	}
	defer manager.Close()
	kind := map[string]string{".service": "Service", ".scope": "Scope"}[path.Ext(u.name)]
	properties, err := manager.GetUnitTypePropertiesContext(ctx, u.name, kind)
	if err != nil {
		return "", fmt.Errorf("ask systemd about %s: %w", u.name, err)
	}
	move, err := needsScope(u, own, properties)
	switch {
	case err != nil:
		return "", err
	case move:
		return startScope(ctx, u, name+".scope", pid)
	default:
		top, _ := properties["ControlGroup"].(string)
		return own, enableCPUController(top, own)
	}
}

func connect(ctx context.Context, ofUser bool) (*systemd.Conn, error) {
	open := systemd.NewWithContext
	if ofUser {
		// The library's own way to this bus would start another if it found none.
		address := fmt.Sprintf("unix:path=/run/user/%d/bus", os.Geteuid())
		open = func(ctx context.Context) (*systemd.Conn, error) {
			return systemd.NewConnection(func() (*dbus.Conn, error) { return dbus.Connect(address, dbus.WithContext(ctx)) })
		}
	}
	manager, err := open(ctx)
	if err != nil {
		return nil, fmt.Errorf("systemd cannot be reached: %w", err)
	}
	return manager, nil
}

// startScope asks the system's manager if the caller is root, and otherwise the user's.
func startScope(ctx context.Context, from unit, name string, pid int) (cgroup string, err error) {
	ofUser := from.ofUser || os.Geteuid() != 0
	manager, err := connect(ctx, ofUser)
	if err != nil {
		return "", err
	}
	defer manager.Close()
	properties := []systemd.Property{
		systemd.PropDescription("QEMU of a Bellows VM"),
		systemd.PropPids(uint32(pid)),
		{Name: "DelegateControllers", Value: dbus.MakeVariant([]string{"cpu"})},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}
	// Units stop in reverse, so the runner has QEMU for as long as it needs. A user's manager is
	// itself in the slice of that user's logins, and stops after them.
	if from.slice != "" && from.ofUser == ofUser {
		properties = append(properties, systemd.PropSlice(from.slice), systemd.PropBefore(from.name))
	}
	outcome := make(chan string, 1)
	_, err = manager.StartTransientUnitContext(ctx, name, "fail", properties, outcome)
	if err != nil {
		return "", fmt.Errorf("ask systemd for a scope: %w", err)
	}
	select {
	case <-ctx.Done():
		return "", fmt.Errorf("systemd did not start %s within %s", name, systemdTimeout)
	case result := <-outcome:
		if result != "done" {
			return "", fmt.Errorf("systemd did not start %s: %s", name, result)
		}
	}
	_, cgroup, err = cgroupsOf(pid)
	return cgroup, err
}
