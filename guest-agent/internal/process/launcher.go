package process

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// Launcher is the name under which the agent's program must call Launch. A launcher does what
// can only be done from inside a namespace.
const Launcher = "bellows-launcher"

// The launcher's descriptors after the standard ones.
const socketFD, namespacesFD = 3, 4

// order is what a launcher is to start.
type order struct {
	// Argv is bytes, because an argument need not be UTF-8.
	Argv     [][]byte
	Spec     Spec
	Terminal bool
}

// report says that the program has started, or why not, and a second one how it has ended.
type report struct {
	Error *guestapi.Error
	Code  int
}

func newOrder(spec Spec, stdio Stdio) order {
	o := order{Spec: spec, Terminal: stdio.Terminal}
	for _, word := range spec.Argv {
		o.Argv = append(o.Argv, []byte(word))
	}
	o.Spec.Argv = nil
	return o
}

// Launch is the life of a launcher, and returns its exit code.
func Launch() int {
	// A thread joins a mount namespace alone.
	runtime.LockOSThread()
	unix.CloseOnExec(socketFD)
	socket := os.NewFile(socketFD, "agent")
	tell := json.NewEncoder(socket)
	var o order
	err := json.NewDecoder(socket).Decode(&o)
	for _, word := range o.Argv {
		o.Spec.Argv = append(o.Spec.Argv, string(word))
	}
	switch {
	case err != nil:
	case os.Getpid() == 1:
		err = become(o.Spec)
	default:
		err = supervise(o, tell)
	}
	if err == nil {
		return 0
	}
	refusal, _ := errors.AsType[*guestapi.Error](err)
	_ = tell.Encode(report{Error: cmp.Or(refusal, &guestapi.Error{ExitCode: 126, Message: err.Error()})})
	return 1
}

// become replaces the launcher with the program, and so returns only an error.
func become(spec Spec) error {
	err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
	if err != nil {
		return fmt.Errorf("mount the workload's /proc: %w", err)
	}
	path, err := spec.lookPath()
	if err != nil {
		return err
	}
	var groups []int
	for _, gid := range spec.User.Groups {
		groups = append(groups, int(gid))
	}
	err = cmp.Or(syscall.Setgroups(groups), syscall.Setgid(int(spec.User.Gid)), syscall.Setuid(int(spec.User.Uid)),
		syscall.Chdir(spec.Dir))
	if err == nil {
		err = syscall.Exec(path, spec.Argv, spec.Env)
	}
	return spec.cannotRun(path, err)
}

// supervise runs a command beside process 1, and stays to reap all that it leaves behind. Otherwise
// process 1 would get those, and Postgres takes the death of a child that it does not know for a crash.
func supervise(o order, tell *json.Encoder) error {
	err := cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(namespacesFD, unix.CLONE_NEWNS), unix.Close(namespacesFD),
		unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	if err != nil {
		return fmt.Errorf("join the workload, which may just have ended: %w", err)
	}
	// They are caught and not ignored, because children inherit what is ignored.
	hangUps := make(chan os.Signal, 1)
	signal.Notify(hangUps, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT)
	path, err := o.Spec.lookPath()
	if err != nil {
		return err
	}
	command, err := syscall.ForkExec(path, o.Spec.Argv, o.Spec.attr([]uintptr{0, 1, 2}, o.Terminal))
	if err != nil {
		return o.Spec.cannotRun(path, err)
	}
	// Or the command's output would not end.
	_ = errors.Join(os.Stdin.Close(), os.Stdout.Close(), os.Stderr.Close())
	_ = tell.Encode(report{})
	go func() {
		for range hangUps {
			_ = syscall.Kill(-command, syscall.SIGHUP)
		}
	}()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, syscall.ECHILD):
			return nil
		case pid == command:
			// What it has left running is not to be hung up.
			signal.Ignore(syscall.SIGHUP)
			_ = tell.Encode(report{Code: exitCode(status)})
		}
	}
}
