package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/session"
)

// tidyTime is what an interrupted copy gets to remove its half of a file.
const tidyTime = 5 * time.Second

// place is a path in a VM, or on this host if vm is empty.
type place struct{ vm, path string }

// parsePlace reads NAME:PATH. A slash before the colon makes it a path of this host.
func parsePlace(text string) place {
	if name, path, found := strings.Cut(text, ":"); found && name != "" && !strings.Contains(name, "/") {
		return place{name, cmp.Or(path, ".")}
	}
	return place{path: text}
}

func cpCommand(b backend.Backend) *cobra.Command {
	cmd := &cobra.Command{
		Use: "cp (FILE NAME:PATH | NAME:PATH FILE)", Short: "Copy a file or a directory into a VM, or out of it",
		Long: `Copy a file or a directory into a VM, or out of it.

The image needs no tar or shell. As with cp -r, what is copied to a directory goes into it,
and FOLDER/. is a directory's contents. Modes, times and links within a directory are kept. A file
is replaced only once its copy is whole, and keeps its owner. Nothing replaces something of
another kind, such as a link or a device. A relative PATH starts at the user's home.`,
		Example: "  bellows cp dump.sql db:/tmp/\n  bellows cp db:/var/log ./logs",
		Args: func(_ *cobra.Command, args []string) error {
			if slices.Contains(args, "-") {
				return errors.New("cp copies no streams: use exec -i")
			}
			if len(args) != 2 || args[0] == "" || args[1] == "" ||
				(parsePlace(args[0]).vm == "") == (parsePlace(args[1]).vm == "") {
				return errors.New("expected two paths, of which one is NAME:PATH; write ./a:b for a file here that has a colon")
			}
			return nil
		},
	}
	user := cmd.Flags().StringP("user", "u", "",
		"read or write as this user, or user:group, of the image (default: the workload's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from, to := parsePlace(args[0]), parsePlace(args[1])
		vm, err := liveVM(cmd.Context(), b, from.vm+to.vm)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithCancel(context.WithoutCancel(cmd.Context()))
		defer cancel()
		defer context.AfterFunc(cmd.Context(), func() { time.AfterFunc(tidyTime, cancel) })()
		guest, err := session.ConnectGuest(cmd.Context(), func(draft string) io.ReadWriteCloser {
			return session.SFTP(ctx, b.Runner(vm), *user, draft)
		})
		if err != nil {
			return fmt.Errorf("reach the files of VM %q: %w", vm.Name, err)
		}
		move := guest.Download
		if to.vm != "" {
			move = guest.Upload
		}
		totals, err := move(from.path, to.path)
		for _, name := range totals.Skipped {
			warn(cmd, fmt.Sprintf("%q is skipped: it is no file, directory or link", name))
		}
		return err
	}
	return cmd
}
