package systemd

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"time"
)

// The units in deploy/systemd.
const (
	// Service starts and stops the VMs of root, or in a user's manager those of that user.
	Service = "bellows.service"
	// templatePrefix, a user's name and ".service" is the system's unit for that user's VMs.
	templatePrefix = "bellows@"
	// preTarget stops after all of those.
	preTarget = "bellows-pre.target"
)

// IsPackaged reports whether the unit is one of the services that come with Bellows.
func (u Unit) IsPackaged() bool {
	return u.Name == Service || strings.HasPrefix(u.Name, templatePrefix)
}

// Lingers reports whether the caller's own manager runs from boot to shutdown, and not only during logins.
func Lingers() bool {
	u, err := user.Current()
	if err == nil {
		_, err = os.Stat(filepath.Join("/var/lib/systemd/linger", u.Username))
	}
	return err == nil
}

// Resident is a process that outlives the command that started it.
type Resident struct {
	// Role is a word or two for the scope's name.
	Role string
	// Helpers are processes that go with it.
	Helpers []int
	// Shared means that it serves every VM, and so does not belong in the unit of one.
	Shared      bool
	StopTimeout time.Duration
}

// destination decides whether a resident leaves the unit that it was started in, and for which manager. A service or
// a scope with limits was made to hold it. An ordinary user can make scopes only in a manager that, unless the user
// lingers, stops sooner than a login does.
func (r Resident) destination(from Unit, limited, root, lingers bool) (ofUser, leaves bool) {
	meantToHoldIt := !r.Shared && (limited || from.IsService() && from.Name != Service)
	if from.Name == "" || meantToHoldIt || strings.HasPrefix(from.Name, templatePrefix) {
		return false, false
	}
	return !root, root || lingers || from.OfUser
}

// Leave moves the caller out of its login, which systemd may end at logout, into a scope that outlasts Service at
// shutdown. Call it before starting other processes.
func (r Resident) Leave() error {
	from, root, lingers := Own(), os.Geteuid() == 0, Lingers()
	if _, leaves := r.destination(from, false, root, lingers); !leaves {
		return nil
	}
	properties, err := from.Properties()
	if err != nil {
		return err
	}
	ofUser, leaves := r.destination(from, !from.IsService() && properties.Limited(), root, lingers)
	if !leaves {
		return nil
	}
	name := fmt.Sprintf("bellows-%.100s-%s.scope", r.Role, strings.ToLower(rand.Text()[:8]))
	return Scope{
		Unit: Unit{name, "machine.slice", ofUser}, Description: "Bellows: " + r.Role,
		PIDs: append([]int{os.Getpid()}, r.Helpers...), StopTimeout: r.StopTimeout,
		Before: []string{Service, preTarget}, After: []string{"network.target", "remote-fs.target"},
	}.Start()
}
