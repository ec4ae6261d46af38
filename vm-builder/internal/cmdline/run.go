package cmdline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"reflect"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/version"
	"github.com/bellows-vm/bellows/vm-builder/internal/build"
	"github.com/bellows-vm/bellows/vm-builder/internal/engine"
	"github.com/bellows-vm/bellows/vm-builder/internal/progress"
	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
	"github.com/bellows-vm/bellows/vm-builder/internal/spec"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
)

const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

// Run carries out a command line and returns its exit code.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) > 0 && args[0] == "inspect" {
		if len(args) != 2 || strings.HasPrefix(args[1], "-") {
			fmt.Fprintln(stderr, "vm-builder: use vm-builder inspect NAME:TAG or vm-builder inspect FILE.qcow2")
			return exitUsage
		}
		return conclude(inspect(ctx, args[1], stdout), stderr)
	}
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
	if err := inv.loadSpec(); err != nil {
		return conclude(err, stderr)
	}
	for _, warning := range inv.warnings {
		warn(stderr, warning)
	}

	var results progress.Reporter
	if !inv.quiet {
		inv.request.Progress, results = progress.New(stderr), progress.New(stdout)
	}
	return conclude(inv.run(ctx, results, stderr), stderr)
}

func warn(stderr io.Writer, warning string) { fmt.Fprintln(stderr, "vm-builder: warning:", warning) }

// conclude tells how a command ended, and returns its exit code.
func conclude(err error, stderr io.Writer) int {
	switch {
	case errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "vm-builder: interrupted; nothing is half written")
		return exitInterrupted
	case err != nil:
		fmt.Fprintln(stderr, "vm-builder:", err)
		return exitFailed
	}
	return 0
}

func (inv *invocation) loadSpec() error {
	var s spec.Spec
	if inv.specFile != "" {
		var err error
		s, err = spec.Load(inv.specFile)
		if err != nil {
			return err
		}
		if reflect.ValueOf(s).IsZero() {
			inv.warnings = append(inv.warnings, inv.specFile+" is empty")
		}
		inv.request.Settings.Spec = &s
	}
	s.BuildArgs = inv.buildArgs
	inv.warnings = append(inv.warnings, s.Warnings()...)
	return nil
}

func (inv invocation) run(ctx context.Context, results progress.Reporter, stderr io.Writer) (err error) {
	var file, archive *build.File
	if inv.file != "" {
		file, err = build.NewFile(inv.file)
		if err != nil {
			return err
		}
		defer file.Close()
	}
	if inv.archive != "" {
		archive, err = build.NewFile(inv.archive)
		if err != nil {
			return err
		}
		defer archive.Close()
	}
	inv.request.Stored = inv.storedSource()
	inv.noDocker = inv.noDocker || !engine.DockerRuns(ctx)
	if !inv.noDocker {
		inv.request.Source = inv.sourceInDocker(ctx)
	}
	if inv.name != "" {
		return inv.buildNamed(ctx, file, archive, results, stderr)
	}
	if err := file.Build(ctx, inv.request); err != nil {
		return err
	}
	results.Step("Wrote %s", inv.file)
	return nil
}

// buildNamed builds into the store, and delivers from there. Either file may be nil.
func (inv invocation) buildNamed(
	ctx context.Context, file, archive *build.File, results progress.Reporter, stderr io.Writer,
) error {
	images, err := openStore()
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
	if !inv.noDocker {
		// The image is whole without Docker, whose trouble should not cost the other outputs.
		if err := inv.tagInDocker(ctx, images, record); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			warn(stderr, fmt.Sprintf("%s was not tagged in Docker: %v", inv.name, err))
		} else {
			results.Step("Tagged %s in Docker", inv.name)
		}
	}
	if archive == nil && !inv.push {
		return nil
	}
	return inv.withOCIForm(ctx, images, record, func(_ *scratch.Dir, image v1.Image) error {
		return inv.publish(ctx, image, archive, results)
	})
}

// storedSource returns the stored image that --src names, if there is one. With one name for
// --src and --dst, that is the last build's result.
func (inv invocation) storedSource() *build.Stored {
	name, err := store.ParseName(inv.request.Source.String())
	if err != nil || !inv.request.Source.Remote() || name == inv.name {
		return nil
	}
	images, err := openStore()
	if err != nil {
		return nil
	}
	record, err := images.Get(name.Key())
	if err != nil {
		return nil
	}
	return &build.Stored{Record: record, Disk: images.DiskPath(record)}
}

func openStore() (*store.Store, error) {
	home, err := dirs.Home()
	if err != nil {
		return nil, err
	}
	return store.Open(home)
}
