// Package tuned compiles the guest kernel that holds only what a Bellows VM needs.
package tuned

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"

	"github.com/bellows-vm/bellows/images/internal/bundle"
	"github.com/bellows-vm/bellows/internal/apt"
	"github.com/bellows-vm/bellows/internal/cachedir"
	"github.com/bellows-vm/bellows/internal/kernel"
)

const sourcePackage = "linux-source-6.12"

var (
	//go:embed kernel.config
	fragment string
	//go:embed hot-add-under-emulation.patch
	patch string
)

// Build makes the bundle in dir, unless it was already made from the same source version,
// configuration and patch.
func Build(ctx context.Context, dir string, progress io.Writer) error {
	draft, err := cachedir.Begin(ctx, dir, progress)
	if err != nil {
		return err
	}
	defer draft.Close()

	have := bundle.Existing(dir).Inputs
	var want, deb string
	err = apt.Use(ctx, draft.Scratch, func(c apt.Client) error {
		source, err := c.Find(ctx, sourcePackage)
		if err != nil {
			return err
		}
		want = inputs(source.Version, fragment, patch)
		if want == have {
			return nil
		}
		fmt.Fprintf(progress, "Downloading %s %s\n", source.Name, source.Version)
		deb, err = c.Download(ctx, source.Name)
		return err
	})
	if errors.Is(err, apt.ErrUnavailable) {
		return fmt.Errorf("%w\nBuild the tuned kernel on Debian 12 or 13, and copy the bundle to %s", err, dir)
	}
	if err != nil || want == have {
		return err
	}

	release, err := compile(ctx, deb, draft, progress)
	if err != nil {
		return err
	}
	return bundle.Commit(draft,
		kernel.Info{Name: kernel.Tuned, Release: release, HotAddsUnderEmulation: true, Inputs: want})
}

// inputs leaves out the fragment's comments and order, which are not worth a compilation.
func inputs(version, fragment, patch string) string {
	return cachedir.Key(version, parseConfig(fragment).String(), patch)
}
