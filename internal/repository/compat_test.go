package repository

import (
	"os"
	"testing"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// The sample has two backups that share blocks.
func TestARepositoryOfTheFirstFormatRestoresAndGrows(t *testing.T) {
	t.Parallel()
	const sample = "testdata/compat/repository.1"
	c := inDirectory(t)
	if _, err := os.Stat(sample); err != nil && os.Getenv("BELLOWS_ADD_SAMPLES") != "" {
		s := open(t, runnerapi.Repository{URL: sample, Password: c.Password})
		save(t, s, "a", twoRegions(1))
		save(t, s, "b", twoRegions(2))
	}
	must(t, os.CopyFS(c.URL, os.DirFS(sample)))
	s := open(t, c)
	if stored := save(t, s, "c", twoRegions(3)); stored > 3*blockSize {
		t.Errorf("a later backup sent %d bytes", stored)
	}
	for i, name := range []string{"a", "b", "c"} {
		must(t, load(t.Context(), s, name, twoRegions(byte(1+i))))
		must(t, s.Remove(t.Context(), name))
	}
	wantContents(t, s, nil)
}
