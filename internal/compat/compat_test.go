package compat

import "testing"

func TestWhatCountsAsLost(t *testing.T) {
	const was = `{"a":[{"b":1}],"c":"x"}`
	for is, want := range map[string]string{
		was:                               "",
		`{"a":[{"b":1,"new":2}],"c":"x"}`: "",
		`{"a":[{"renamed":1}],"c":"x"}`:   ".a[0].b (1)",
		`{"a":[{"b":"1"}],"c":"x"}`:       ".a[0].b (1)",
		`{"a":[],"c":"x"}`:                `.a ([{"b":1}])`,
		`{"a":[{"b":1}]}`:                 `.c ("x")`,
	} {
		if got := lost([]byte(was), []byte(is)); got != want {
			t.Errorf("%s: got %q, want %q", is, got, want)
		}
	}
}
