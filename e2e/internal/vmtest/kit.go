package vmtest

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// KitVariable names a directory with all that the tests would otherwise build, for a machine
// that has neither Go nor the work tree.
const KitVariable = "BELLOWS_TEST_ROOT"

// preparedDir is this package's part of a kit.
const preparedDir = "vmtest"

// Kit is that directory, or empty.
var Kit = os.Getenv(KitVariable)

// Prepare puts the programs, the load generator and the busybox image into a kit.
func Prepare(ctx context.Context, kit string) error {
	scratch = filepath.Join(kit, preparedDir)
	_, err := guestLoad()
	return errors.Join(err, storeImage(ctx, Busybox))
}
