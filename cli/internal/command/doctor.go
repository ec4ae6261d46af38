package command

import (
	"fmt"
	"io"
	"os"
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bellows-vm/bellows/cli/internal/backend"
)

func doctorCommand(b backend.Backend) *cobra.Command {
	where := "this host"
	if inCluster(b) {
		where = "the cluster"
	}
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check that " + where + " can run VMs, and suggest fixes", Args: cobra.NoArgs,
		Example: "  bellows doctor\n  bellows doctor -o json",
	}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var results []backend.CheckResult
		for r := range backend.RunChecks(cmd.Context(), b.Checks()) {
			results = append(results, r)
			if !output.structured() {
				printResult(cmd.OutOrStdout(), r)
			}
		}
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		failed := backend.FailedChecks(results)
		if output.structured() {
			summary := struct {
				Ready  bool                  `json:"ready"`
				Checks []backend.CheckResult `json:"checks"`
			}{failed == nil, results}
			if err := output.print(cmd.OutOrStdout(), summary); err != nil {
				return err
			}
		} else if failed == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "\nReady: %s can run VMs.\n", where)
		}
		if failed != nil {
			return fmt.Errorf("%s did not pass these checks: %s", where, strings.Join(failed, ", "))
		}
		return nil
	}
	return cmd
}

func printResult(out io.Writer, r backend.CheckResult) {
	const outcomeWidth, nameWidth = 9, 17
	outcome, text := fmt.Sprintf("%-*s", outcomeWidth, r.Outcome), r.Detail
	if r.Fix != "" {
		text += "\nFix: " + r.Fix
	}
	if columns, _, err := term.GetSize(int(os.Stdout.Fd())); err == nil {
		text = ansi.Wordwrap(text, max(columns-outcomeWidth-nameWidth, 30), "")
		colours := map[backend.Outcome]ansi.BasicColor{
			backend.Passed: lipgloss.Green, backend.Warning: lipgloss.Yellow, backend.Failed: lipgloss.Red,
		}
		if colour, has := colours[r.Outcome]; has && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" {
			outcome = lipgloss.NewStyle().Foreground(colour).Render(outcome)
		}
	}
	fmt.Fprintf(out, "%s%-*s%s\n", outcome, nameWidth, r.Name,
		strings.ReplaceAll(text, "\n", "\n"+strings.Repeat(" ", outcomeWidth+nameWidth)))
}
