package command

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/events"
	"github.com/bellows-vm/bellows/cli/internal/format"
)

func eventsCommand(ops operations) *cobra.Command {
	cmd := &cobra.Command{
		Use: "events [NAME]", Short: "Show what has happened to a VM, or to every VM, and why", Args: cobra.MaximumNArgs(1),
		Long: `Show what has happened to a VM, or to every VM, and why, oldest first.

With -o json the output is an array, or with --follow one object for each event.`,
		Example: "  bellows events db\n  bellows events --since 1h --follow",
	}
	var query events.Query
	output, follow := outputFlag(cmd), cmd.Flags().BoolP("follow", "f", false, "keep printing new events")
	sinceFlag(cmd, &query.Since)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			query.VM = args[0]
		}
		printer := eventPrinter{vmTable{out: cmd.OutOrStdout(), format: *output}}
		if *follow {
			for batch, err := range query.Follow(cmd.Context(), ops) {
				if err == nil {
					err = printer.print(batch)
				}
				if err != nil {
					return err
				}
			}
			return nil
		}
		switch all, err := query.List(cmd.Context(), ops); {
		case err != nil && len(all) == 0:
			return err
		case output.structured():
			return errors.Join(err, output.print(cmd.OutOrStdout(), append([]events.Event{}, all...)))
		default:
			return errors.Join(err, printer.print(all))
		}
	}
	return cmd
}

// eventPrinter prints events as they arrive.
type eventPrinter struct{ table vmTable }

func (p *eventPrinter) print(batch []events.Event) error {
	t := &p.table
	if t.format.structured() {
		return printEach(t.out, t.format, batch)
	}
	var lines [][]string
	if t.widths == nil {
		lines = append(lines, []string{"TIME", "VM", "TYPE", "REASON", "MESSAGE"})
	}
	for _, e := range batch {
		lines = append(lines,
			[]string{e.Time.UTC().Format(time.RFC3339), e.VM, e.Type, format.OneLine(e.Reason), format.OneLine(e.Message)})
	}
	return t.write(lines)
}

func printEach(out io.Writer, f outputFormat, batch []events.Event) error {
	for _, e := range batch {
		if f == asYAML {
			fmt.Fprintln(out, "---")
		}
		if err := f.print(out, e); err != nil {
			return err
		}
	}
	return nil
}
