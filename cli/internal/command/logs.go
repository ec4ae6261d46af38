package command

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
)

func logsCommand(ops operations) *cobra.Command {
	cmd := &cobra.Command{
		Use: "logs NAME", Short: "Print the workload's output", Args: oneName,
		Example: "  bellows logs db -f --tail 20\n  bellows logs db --since 10m --timestamps",
	}
	var o backend.LogOptions
	flags := cmd.Flags()
	flags.BoolVarP(&o.Follow, "follow", "f", false, "keep printing until the VM stops")
	flags.BoolVarP(&o.Timestamps, "timestamps", "t", false, "start each line with its time, in UTC")
	flags.Func("tail", "print only the last `N` lines (default: all)", func(text string) (err error) {
		o.Tail, err = parseTail(text)
		return err
	})
	sinceFlag(cmd, &o.Since)
	trace := flags.Bool("panic", false, "print the trace of the guest kernel's latest panic instead")
	for _, other := range []string{"follow", "timestamps", "tail", "since"} {
		cmd.MarkFlagsMutuallyExclusive("panic", other)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*trace {
			return ops.Logs(cmd.Context(), args[0], cmd.OutOrStdout(), o)
		}
		vm, err := ops.Get(cmd.Context(), args[0])
		if err != nil {
			return err
		} else if vm.Status.LastPanic == "" {
			return fmt.Errorf("VM %q has no record of a kernel panic", vm.Name)
		}
		_, err = io.WriteString(cmd.OutOrStdout(), vm.Status.LastPanic)
		return err
	}
	return cmd
}

// parseTail also accepts Docker's and kubectl's words for every line.
func parseTail(text string) (*int, error) {
	if text == "all" || text == "-1" {
		return nil, nil
	}
	lines, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return nil, errors.New("use a number of lines, or all")
	}
	return new(int(lines)), nil
}

func sinceFlag(cmd *cobra.Command, since *time.Time) {
	const usage = "skip what is older than this `time`: a duration such as 10m, or 2030-01-02T15:04:05Z"
	cmd.Flags().Func("since", usage, func(text string) (err error) {
		*since, err = parseSince(text, time.Now())
		return err
	})
}

func parseSince(text string, now time.Time) (time.Time, error) {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return at, errors.New("use a duration such as 90s or 24h, or an RFC 3339 time such as 2030-01-02T15:04:05Z")
	}
	return at, nil
}
