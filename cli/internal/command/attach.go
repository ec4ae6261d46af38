package command

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/session"
)

func execCommand(ops operations) *cobra.Command {
	cmd := &cobra.Command{
		Use: "exec NAME [-it] -- COMMAND...", Short: "Run a command in the VM, and exit with its exit code",
		Example: "  bellows exec db -- nproc\n  bellows exec db -it -- psql",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 || cmd.ArgsLenAtDash() > 1 {
				return errors.New("expected the name of a VM, then -- and a command")
			}
			return nil
		},
	}
	flags := cmd.Flags()
	interactive := flags.BoolP("stdin", "i", false, "pass standard input to the command")
	terminal := flags.BoolP("tty", "t", false, "give the command a terminal")
	user := flags.StringP("user", "u", "", "run as this user, or user:group, of the image (default: the workload's)")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		return fmt.Errorf("%w; put the command and its flags after --", err)
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		how := backend.ExecOptions{
			Command: args[1:], User: *user, Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr(), Terminal: *terminal,
		}
		if *interactive {
			how.Stdin = os.Stdin
		}
		err := ops.Exec(cmd.Context(), args[0], how)
		if exit, is := errors.AsType[*backend.ExitError](err); is {
			return exitError{exit.Code, exit.Message}
		}
		return err
	}
	return cmd
}

func consoleCommand(b backend.Backend) *cobra.Command {
	return &cobra.Command{
		Use: "console NAME", Short: "Attach to the serial console (kernel messages and a root shell)",
		Args:    oneName,
		Example: "  bellows console db",
		RunE: func(cmd *cobra.Command, args []string) error {
			vm, err := b.Get(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			if vm.Status.PodName == "" || vm.Status.Phase.Ended() {
				return backend.NotRunning(vm)
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "Attached to the console of %s. Ctrl-] detaches.\n", vm.Name)
			defer fmt.Fprintln(cmd.ErrOrStderr())
			return session.Console(cmd.Context(), b.Runner(vm), session.Stdio{In: os.Stdin, Out: cmd.OutOrStdout()})
		},
	}
}
