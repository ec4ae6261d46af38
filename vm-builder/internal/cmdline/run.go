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
		fmt.Fprintln(stderr, "vm-builder: interrupted; nothing is half written")
		return exitInterrupted
	case err != nil:
		fmt.Fprintln(stderr, "vm-builder:", err)
		return exitFailed
	}
	return 0
}

func (inv invocation) run(ctx context.Context, results progress.Reporter) (err error) {
	var file, archive *build.File
	if inv.file != "" {
		if file, err = build.NewFile(inv.file); err != nil {
			return err
		}
		defer file.Close()
	}
	if inv.archive != "" {
		if archive, err = build.NewFile(inv.archive); err != nil {
			return err
		}
		defer archive.Close()
	}
	if inv.name != "" {
		return inv.buildNamed(ctx, file, archive, results)
	}
	if err := file.Build(ctx, inv.request); err != nil {
		return err
	}
	results.Step("Wrote %s", inv.file)
	return nil
}

// buildNamed builds into the store, and delivers from there. Either file may be nil.
func (inv invocation) buildNamed(ctx context.Context, file, archive *build.File, results progress.Reporter) error {
	home, err := dirs.Home()
	if err != nil {
		return err
	}
	images, err := store.Open(home)
	if err != nil {
		return err
	}
	record, err := build.Named(ctx, images, inv.name, inv.request)
	if err != nil {
		return err
	}
	results.Step("Stored %s (%s)", record.Name, record.Digest)
	if file != nil {
		if err := file.CopyFrom(images.DiskPath(record)); err != nil {
			return err
		}
		results.Step("Wrote %s", inv.file)
	}
	if archive == nil && !inv.push {
		return nil
	}
	return inv.publish(ctx, images, record, archive, results)
}
