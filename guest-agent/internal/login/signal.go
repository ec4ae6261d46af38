package login

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/internal/guestcmd"
)

// signal does nothing to a command that has ended.
func signal(id, name string) error {
	sig := unix.SignalNum("SIG" + name)
	if sig == 0 {
		return fmt.Errorf("%q is not a signal", name)
	}
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return err
	}
	for _, p := range processes {
		pid, err := strconv.Atoi(p.Name())
		if err != nil {
			continue
		}
		// A command leads its session. Its children inherit the variable, and do not.
		if session, _ := unix.Getsid(pid); session != pid {
			continue
		}
		env, _ := os.ReadFile("/proc/" + p.Name() + "/environ")
		if slices.Contains(strings.Split(string(env), "\x00"), guestcmd.IDVariable+"="+id) {
			return unix.Kill(-pid, sig)
		}
	}
	return nil
}
