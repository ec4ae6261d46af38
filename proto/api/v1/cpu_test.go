package v1_test

import (
	"encoding/json"
	"strings"
	"testing"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestCPUInJSON(t *testing.T) {
	for _, c := range []struct {
		in    string
		milli v1.CPU
		out   string
	}{
		{`1`, 1000, `1`},
		{`"2"`, 2000, `2`},
		{`"3000m"`, 3000, `3`},
		{`0.25`, 250, `"250m"`},
		{`"0.25"`, 250, `"250m"`},
		{`"250m"`, 250, `"250m"`},
		{`2.5e-1`, 250, `"250m"`},
		{`1.001`, 1001, `"1001m"`},
	} {
		var cpu v1.CPU
		if err := json.Unmarshal([]byte(c.in), &cpu); err != nil || cpu != c.milli {
			t.Errorf("%s was read as %d, %v; want %d", c.in, cpu, err, c.milli)
		}
		if out, err := json.Marshal(c.milli); err != nil || string(out) != c.out {
			t.Errorf("%d was written as %s, %v; want %s", c.milli, out, err, c.out)
		}
	}
}

func TestBadCPUInJSON(t *testing.T) {
	for in, want := range map[string]string{
		`0`: "out of range", `-1`: "out of range", `"1Gi"`: "out of range", `1e30`: "out of range",
		`0.0005`: "finer than 1m",
		`""`:     "not a number of CPUs", `"two"`: "not a number of CPUs", `true`: "not a number of CPUs",
		`1e-999999999`: "not a number of CPUs",
	} {
		if err := json.Unmarshal([]byte(in), new(v1.CPU)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", in, err, want)
		}
	}
}
