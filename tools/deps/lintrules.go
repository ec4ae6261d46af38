//go:build ruleguard

// This file holds the project's own rules for golangci-lint.

package main

import "github.com/quasilyte/go-ruleguard/dsl"

// A statement in a header reads as conditional although it always runs. A header may only declare variables.
func sideEffectInHeader(m dsl.Matcher) {
	m.Match(
		`if $init; $_ { $*_ }`,
		`if $init; $_ { $*_ } else { $*_ }`,
		`if $init; $_ { $*_ } else if $*_ { $*_ }`,
		`if $init; $_ { $*_ } else if $*_ { $*_ } else { $*_ }`,
		`switch $init; { $*_ }`,
		`switch $init; $_ { $*_ }`).
		Where(!m["init"].Text.Matches(`^[\w, ]+:=`)).
		Report(`move "$init" out of the header, to a line of its own`)
}
