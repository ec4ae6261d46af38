package main

import "testing"

func TestVersionsSuitHelmAndDebian(t *testing.T) {
	for described, want := range map[string]string{
		"v1.2.3":             "1.2.3 1.2.3",
		"v1.2.3-dirty":       "1.2.3+dirty 1.2.3+dirty",
		"v1.2.3-rc.1":        "1.2.3-rc.1 1.2.3~rc.1",
		"v1.2.3-rc1-4-gab12": "1.2.3-rc1+4.gab12 1.2.3~rc1+4.gab12",
		"e9762d5-dirty":      "0.1.0+e9762d5.dirty 0.1.0+e9762d5.dirty",
	} {
		if v := ParseVersion(described, "0.1.0"); v.String()+" "+v.debian() != want {
			t.Errorf("%s gives %s and %s, want %s", described, v, v.debian(), want)
		}
	}
}
