package convert

import (
	"testing"

	"github.com/bellows-vm/bellows/proto/vmimage"
	"github.com/bellows-vm/bellows/vm-builder/internal/source"
	"github.com/bellows-vm/bellows/vm-builder/internal/spec"
)

// Renaming a type or field that a recipe prints would orphan the records in users' stores.
func TestRecipeMatchesTheLastRelease(t *testing.T) {
	ref, err := source.Parse("example.com/db:1")
	r := Request{Source: ref, Settings: Settings{
		Spec: &spec.Spec{Commands: []vmimage.Command{{Name: "a"}}, Files: []spec.File{{Name: "b"}}},
	}}
	const want = "f87fa7cbfd8fb82a71f73c910baff2fb7526c051972d04836d2380f8608f28d5"
	if got := r.recipe(); err != nil || got != want {
		t.Errorf("the recipe is %s, want %s: %v", got, want, err)
	}
}
