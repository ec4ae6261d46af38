// Package systemd finds the unit that a process is in, and moves processes into scopes of their own.
package systemd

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

	"github.com/containerd/cgroups/v3"
	manager "github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"
	"github.com/godbus/dbus/v5"
)

const timeout = 30 * time.Second

// Running reports whether systemd manages this host.
func Running() bool { return util.IsRunningSystemd() }

// Unit is a service or a scope.
type Unit struct {
	Name, Slice string
	// OfUser is whether a user's systemd manages it, rather than the system's.
	OfUser bool
}

// UnitOf returns no name for a cgroup that is in no unit.
func UnitOf(cgroup string) Unit {
	slice, ofUser := "", false
	for name := range strings.SplitSeq(cgroup, "/") {
		switch kind := path.Ext(name); {
		case kind == ".slice":
			slice = name
		case kind == ".service" && strings.HasPrefix(name, "user@"):
			slice, ofUser = "", true
		case kind == ".service" || kind == ".scope":
			// Cgroups below a unit belong to that unit.
			return Unit{name, slice, ofUser}
		}
	}
	return Unit{}
}

// Own returns the caller's unit, which has no name on a host without systemd.
func Own() Unit {
	_, cgroup, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil || !Running() {
		return Unit{}
	}
	return UnitOf(cgroup)
}

// IsService reports whether the unit is a service.
func (u Unit) IsService() bool { return path.Ext(u.Name) == ".service" }

// Properties are the settings of a service or a scope, by their names on D-Bus.
type Properties map[string]any

// Properties asks the unit's manager.
func (u Unit) Properties() (Properties, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := connect(ctx, u.OfUser)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	kind := "Scope"
	if u.IsService() {
		kind = "Service"
	}
	properties, err := conn.GetUnitTypePropertiesContext(ctx, u.Name, kind)
	if err != nil {
		return nil, fmt.Errorf("ask systemd about %s: %w", u.Name, err)
	}
	return properties, nil
}

// Limited reports whether the unit limits memory or CPU time.
func (p Properties) Limited() bool {
	return slices.ContainsFunc([]string{"MemoryMax", "MemoryHigh", "CPUQuotaPerSecUSec"}, func(limit string) bool {
		value, set := p[limit].(uint64)
		return set && value != math.MaxUint64
	})
}

var stopCommand = regexp.MustCompile(`\bbellows\s+(host\s+stop\b|stop\s)`)

// StopsVMs reports whether a service's ExecStop= runs bellows stop or bellows host stop.
func (p Properties) StopsVMs() bool {
	commands, _ := p["ExecStop"].([][]any)
	// Each is a path, the arguments and more.
	return slices.ContainsFunc(commands, func(command []any) bool {
		if len(command) < 2 {
			return false
		}
		arguments, _ := command[1].([]string)
		return stopCommand.MatchString(strings.Join(arguments, " "))
	})
}

func connect(ctx context.Context, ofUser bool) (*manager.Conn, error) {
	open := manager.NewWithContext
	if ofUser {
		// The library's own way to this bus would start another if it found none.
		address := fmt.Sprintf("unix:path=/run/user/%d/bus", os.Geteuid())
		open = func(ctx context.Context) (*manager.Conn, error) {
			return manager.NewConnection(func() (*dbus.Conn, error) { return dbus.Connect(address, dbus.WithContext(ctx)) })
		}
	}
	conn, err := open(ctx)
	if err != nil {
		return nil, fmt.Errorf("systemd cannot be reached: %w", err)
	}
	return conn, nil
}

// Scope is a unit for processes that already run.
type Scope struct {
	Unit
	Description string
	PIDs        []int
	// Units stop in the reverse of the order that these give.
	Before, After []string
	// Delegate lists the controllers of cgroups that the processes may use below it.
	Delegate []string
	// StopTimeout, unless zero, is the time between SIGTERM and SIGKILL.
	StopTimeout time.Duration
}

// Start moves the processes into the scope, which lasts as long as they do.
func (s Scope) Start() error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	conn, err := connect(ctx, s.OfUser)
	if err != nil {
		return err
	}
	defer conn.Close()
	outcome := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(ctx, s.Name, "fail", s.properties(), outcome)
	if err != nil {
		return fmt.Errorf("ask systemd for a scope: %w", err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("systemd did not start %s within %s", s.Name, timeout)
	case result := <-outcome:
		if result != "done" {
			return fmt.Errorf("systemd did not start %s: %s", s.Name, result)
		}
		return nil
	}
}

func (s Scope) properties() (all []manager.Property) {
	add := func(wanted bool, name string, value any) {
		if wanted {
			all = append(all, manager.Property{Name: name, Value: dbus.MakeVariant(value)})
		}
	}
	var pids []uint32
	for _, pid := range s.PIDs {
		pids = append(pids, uint32(pid))
	}
	add(true, "Description", s.Description)
	add(true, "PIDs", pids)
	add(true, "CollectMode", "inactive-or-failed")
	add(s.Slice != "", "Slice", s.Slice)
	add(s.Before != nil, "Before", s.Before)
	add(s.After != nil, "After", s.After)
	add(s.Delegate != nil, "DelegateControllers", s.Delegate)
	add(s.StopTimeout > 0, "TimeoutStopUSec", uint64(s.StopTimeout.Microseconds()))
	return all
}
