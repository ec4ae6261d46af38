package vmimage

import "slices"

// Shell is the image's program that runs commands and the shutdown hook.
const Shell = "/bin/sh"

// Action says when a Command runs. The names are those of an inittab.
type Action string

// The actions, in the order in which their commands start.
const (
	// SysInit commands run one after the other, before anything else.
	SysInit Action = "sysinit"
	// Wait commands follow in the same way.
	Wait Action = "wait"
	// Once commands start with the workload.
	Once Action = "once"
	// Respawn commands start with the workload, and again whenever they end.
	Respawn Action = "respawn"
	// Shutdown commands run one after the other when the workload stops.
	Shutdown Action = "shutdown"
)

// Valid reports whether a is one of the actions.
func (a Action) Valid() bool {
	return slices.Contains([]Action{SysInit, Wait, Once, Respawn, Shutdown}, a)
}

// Command is a script that the guest runs beside the workload.
type Command struct {
	// Name is for messages.
	Name string `json:"name"`
	// User is written as in Config. Empty means root.
	User   string `json:"user,omitempty"`
	Action Action `json:"action"`
	Script string `json:"script"`
}

// NeedsShell reports whether the image has anything for Shell to run.
func (c Config) NeedsShell() bool { return len(c.Commands) > 0 || c.ShutdownHook != "" }

// OldestFormat returns the oldest format version that can hold c. A reader of format 1 would silently
// ignore scripts, so an image with scripts needs format 2.
func (c Config) OldestFormat() int {
	if c.NeedsShell() {
		return 2
	}
	return 1
}
