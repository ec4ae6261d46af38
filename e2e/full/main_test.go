//go:build e2e

// Package full_test holds the tests that need the tuned kernel or compare the two kernels.
// Run them with make e2e.
package full_test

import (
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestMain(m *testing.M) { vmtest.Main(m) }
