package cmdline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"

	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/version"
	"github.com/bellows-vm/bellows/vm-builder/internal/build"
	"github.com/bellows-vm/bellows/vm-builder/internal/progress"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Run carries out a command line and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	inv, err := parse(args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage())
		return 0
	case err != nil:
		fmt.Fprintf(stderr, "vm-builder: %v (see vm-builder --help)\n", err)
		return exitUsage
	case inv.version:
		fmt.Fprintln(stdout, "vm-builder", version.Version)
		return 0
	}
	for _, warning := range inv.warnings {
		fmt.Fprintln(stderr, "vm-builder: warning:", warning)
	}

	var results progress.Reporter
	if !inv.quiet {
		inv.request.Progress, results = progress.New(stderr), progress.New(stdout)
	}
	switch err := inv.run(ctx, results); {
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "vm-builder: interrupted; nothing was changed")
		return exitInterrupted
	case err != nil:
		fmt.Fprintln(stderr, "vm-builder:", err)
		return exitFailed
	}
	return 0
}

func (inv invocation) run(ctx context.Context, results progress.Reporter) error {
	if inv.file == "" {
		_, err := inv.buildNamed(ctx, results)
		return err
	}
	file, err := build.NewFile(inv.file)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := inv.fill(ctx, file, results); err != nil {
		return err
	}
	results.Step("Wrote %s", inv.file)
	return nil
}

func (inv invocation) fill(ctx context.Context, file *build.File, results progress.Reporter) error {
	if inv.name == "" {
		return file.Build(ctx, inv.request)
	}
	disk, err := inv.buildNamed(ctx, results)
	if err != nil {
		return err
	}
	return file.CopyFrom(disk)
}

func (inv invocation) buildNamed(ctx context.Context, results progress.Reporter) (disk string, err error) {
	home, err := dirs.Home()
	if err != nil {
		return "", err
	}
	images, err := store.Open(home)
	if err != nil {
		return "", err
	}
	record, err := build.Named(ctx, images, inv.name, inv.request)
	if err != nil {
		return "", err
	}
	results.Step("Stored %s (%s)", record.Name, record.Digest)
	return images.DiskPath(record), nil
}
