package command

import (
	"context"
	"os"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// progressBar counts percent, and shows only on a terminal.
func progressBar(cmd *cobra.Command) *progressbar.ProgressBar {
	return progressbar.NewOptions(100, progressbar.OptionSetWriter(cmd.ErrOrStderr()), progressbar.OptionSetWidth(30),
		progressbar.OptionSetPredictTime(false), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))))
}

// withProgress shows the progress of an operation, and wipes that when it returns.
func withProgress[R, T any](
	cmd *cobra.Command, operation func(context.Context, R, backend.Progress) (T, error), request R,
) (T, error) {
	bar := progressBar(cmd)
	defer bar.Clear() //nolint:errcheck // It only wipes the line.
	shown, shownPercent := "", 0
	return operation(cmd.Context(), request, func(what string, done v1.Transfer) {
		// A bar that reaches 100 is not drawn again, and another step may follow.
		percent := int(min(100*done.Transferred/max(done.Total, 1), 99))
		if what != shown || percent != shownPercent {
			shown, shownPercent = what, percent
			bar.Describe(what)
			_ = bar.Set(percent)
		}
	})
}
