package repository

import "testing"

func TestBackupsOutliveTheOnesTheyShareBlocksWith(t *testing.T) {
	s := open(t, inDirectory(t))
	save(t, s, "a", twoRegions(1))
	save(t, s, "b", twoRegions(2))
	must(t, load(t.Context(), s, "a", twoRegions(1)))
	must(t, s.Remove(t.Context(), "a"))
	must(t, load(t.Context(), s, "b", twoRegions(2)))
}
