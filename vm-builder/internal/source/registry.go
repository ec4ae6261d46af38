package source

import (
	"context"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/bellows-vm/bellows/internal/version"
	"github.com/bellows-vm/bellows/vm-builder/internal/tool"
)

// PullError means that a registry did not hand out an image. Registries do not
// reliably tell a missing image from a private one, so neither does this.
type PullError struct{ cause error }

func (e *PullError) Error() string { return "cannot be pulled (" + tool.Summary(e.cause.Error()) + ")" }
func (e *PullError) Unwrap() error { return e.cause }

func resolveRegistry(ctx context.Context, reference string) (Snapshot, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return Snapshot{}, err
	}
	found, err := remote.Get(ref,
		remote.WithContext(ctx),
		remote.WithPlatform(Platform),
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithUserAgent("bellows/"+version.Version))
	if err != nil {
		return Snapshot{}, &PullError{err}
	}
	return Snapshot{ID: found.Digest.String(), Open: func(string) (Image, error) {
		img, err := found.Image()
		if err != nil {
			return Image{}, err
		}
		return fromManifest(img)
	}}, nil
}
