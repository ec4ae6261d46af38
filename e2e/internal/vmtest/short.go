//go:build !long

package vmtest

import "github.com/bellows-vm/bellows/internal/fixture"

var otherQEMUs []fixture.QEMU
