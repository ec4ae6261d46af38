package build

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/bellows-vm/bellows/vm-builder/internal/convert"
	"github.com/bellows-vm/bellows/vm-builder/internal/scratch"
	"github.com/bellows-vm/bellows/vm-builder/internal/source"
	"github.com/bellows-vm/bellows/vm-builder/internal/store"
)

// Stored is an image in the store that has the source's name.
type Stored struct {
	store.Record
	Disk string
}

// takesStored reports whether the stored image is the source. Its disk cannot be changed, so a
// request for a change means the container image of that name.
func (r Request) takesStored() bool { return r.Stored != nil && !r.Pull && r.Settings.IsZero() }

func (s *Stored) copyTo(work *scratch.Dir) (convert.Disk, error) {
	in, err := os.Open(s.Disk)
	if err != nil {
		return convert.Disk{}, err
	}
	defer in.Close()
	out, err := os.Create(filepath.Join(work.Path, "stored.qcow2"))
	if err != nil {
		return convert.Disk{}, err
	}
	_, err = io.Copy(out, in)
	return convert.Disk{Path: out.Name(), Config: s.Config}, errors.Join(err, out.Close())
}

// explainUnused is for someone who meant the stored image.
func (r Request) explainUnused(err error) error {
	_, inPulling := errors.AsType[*source.PullError](err)
	if inPulling && r.Stored != nil && !r.Pull {
		return fmt.Errorf("%w, and the stored image of that name is a VM image, which cannot be changed: "+
			"build from its container image", err)
	}
	return err
}

// renew repeats an older release's conversion from a registry. It takes the same content, as the
// tag may have moved on to another version. The old conversion still serves if that fails.
func (r Request) renew(ctx context.Context, s *store.Store, key store.Key, old store.Record) (store.Record, error) {
	r.Source = r.Source.AtDigest(old.SourceID)
	renewed := old
	snapshot, err := r.resolve(ctx)
	if err == nil {
		renewed, err = r.put(ctx, s, key, old, snapshot)
	}
	if err != nil && ctx.Err() == nil {
		r.Progress.Step("Using an older release's conversion, which does not record the image's VOLUMEs: %v", err)
		return old, nil
	}
	return renewed, err
}
