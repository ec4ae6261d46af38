package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/internal/version"
)

// The exit codes of the commands themselves. Exec and a foreground run pass on the guest's.
const (
	exitFailure     = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// exitError ends the program with a code, and with a message unless that is empty.
type exitError struct {
	code    int
	message string
}

func (e exitError) Error() string { return e.message }

func usageError(format string, args ...any) error {
	return exitError{exitUsage, fmt.Sprintf(format, args...)}
}

// Program is bellows or kubectl bellows.
type Program struct {
	Root    *cobra.Command
	backend backend.Backend
	// connect sets the backend up, once the flags are read.
	connect func() error
}

// The sections of the help.
const (
	lifeGroup   = "Make and remove VMs:"
	lookGroup   = "Look at VMs:"
	changeGroup = "Change a VM while it runs:"
	enterGroup  = "Get into a VM:"
	otherGroup  = "Other commands:"
)

func (p Program) add(section string, commands ...*cobra.Command) {
	if !p.Root.ContainsGroup(section) {
		p.Root.AddGroup(&cobra.Group{ID: section, Title: section})
	}
	for _, cmd := range commands {
		cmd.GroupID = section
	}
	p.Root.AddCommand(commands...)
}

// finish adds the commands that work on any backend.
func (p Program) finish() {
	root, b := p.Root, p.backend
	root.Version, root.SilenceErrors, root.SilenceUsage = version.Version, true, true
	p.add(lookGroup, lsCommand(b), getCommand(b), topCommand(b), logsCommand(b), explainCommand(b))
	p.add(changeGroup, scaleCommand(b), autoscaleCommand(b), limitCommand(b), migrateCommand(b),
		suspendCommand(b), resumeCommand(b))
	p.add(enterGroup, execCommand(b), consoleCommand(b), cpCommand(b), portForwardCommand(b),
		sshConfigCommand(b), sshProxyCommand(b))
	p.add(otherGroup, doctorCommand(b), offline(validateCommand(b)), versionCommand(p))
	p.completeNames()
	root.SetHelpCommandGroupID(otherGroup)
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		offline(help).Example = "  bellows help scale"
		help.Args = func(_ *cobra.Command, args []string) error {
			_, _, err := root.Find(args)
			return err
		}
	}
}

const offlineAnnotation = "offline"

// offline marks a command that works where the backend cannot be set up.
func offline(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{offlineAnnotation: ""}
	return cmd
}

// Run returns the exit code.
func (p Program) Run(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A second Ctrl-C does not wait for the clean-up that the first one began.
	context.AfterFunc(ctx, stop)
	parsed := false
	p.Root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
			return err
		}
		parsed = true
		if _, marked := cmd.Annotations[offlineAnnotation]; marked || cmd.Name() == cobra.ShellCompRequestCmd {
			return nil
		}
		return p.connect()
	}
	p.Root.SetArgs(args)
	cmd, err := p.Root.ExecuteContextC(ctx)
	exit, chosen := errors.AsType[exitError](err)
	switch {
	case err == nil:
		return 0
	case chosen:
	case ctx.Err() != nil:
		return exitInterrupted
	case !parsed:
		exit = exitError{exitUsage, fmt.Sprintf("%s (see %s --help)", strings.TrimSpace(err.Error()), cmd.CommandPath())}
	default:
		exit = exitError{exitFailure, err.Error()}
	}
	if exit.message != "" {
		fmt.Fprintf(os.Stderr, "%s: %s\n", p.Root.DisplayName(), exit.message)
	}
	return exit.code
}
