package main

import (
	"strings"
	"testing"
)

func TestTextAndBlocksKeepTheirCells(t *testing.T) {
	svg := string(drawSVG("a <b>\n  \x1b[32m▄▄\x1b[39mc\n", 6, 2))
	for _, want := range []string{`x="12" y="24" textLength="40" fill="#d1d7e0">a &lt;b&gt;<`,
		`<rect x="28" y="36" width="16" height="8" fill="#57ab5a"/>`, `x="44" y="40" textLength="8" fill="#d1d7e0">c<`} {
		if !strings.Contains(svg, want) {
			t.Errorf("%s is not in:\n%s", want, svg)
		}
	}
}
