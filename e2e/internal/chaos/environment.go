package chaos

import (
	"context"
	"flag"
	"fmt"
	"net"
	"os/exec"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

var (
	seed           = flag.Uint64("seed", 1, "chooses the operations and faults")
	faultCount     = flag.Int("faults", 5, "how many faults to inject")
	skip           = flag.Int("skip-faults", 0, "how many of the first faults to skip")
	only           = flag.String("only-faults", "", "inject only the faults whose names match this regular expression")
	onlyOperations = flag.String("only-operations", "", "inject faults only in the operations that match this")
	migrations     = flag.Int("migrations", 2, "how many migrations to run back to back, with no fault")
)

// The names of the VM, and of its claim and disk.
const (
	VM    = "db"
	Claim = "data"
)

// StorageSize is how large an Environment's Storage should be.
const StorageSize = 512 * units.MiB

const slot, minSlots, maxSlots = 128 * units.MiB, 3, 6

// OnClaim is the disk that keeps the database on Claim.
const OnClaim = "{name: " + Claim + ", mountPath: /data, persistentVolumeClaim: {claimName: " + Claim + "}}"

// Manifest returns the VM, with an image of Postgres, disks of which one is at /data, and more lines of spec.
func Manifest(image, disks, spec string) string {
	return fmt.Sprintf(`
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: %s}
spec:
  disks: [%s]
  guest:
    cpus: {min: 1, use: 1, max: 2}
    memorySlotSize: %s
    memorySlots: {min: %d, use: %[4]d, max: %d}
    rootDisk: {image: %s}
    ports: [{port: 5432}]
    command:
      - sh
      - -ec
      - |
        test -d /data/pg || { cp -a $PGDATA /data/new; mv /data/new /data/pg; sync; }
        # After a crash its lock file names a process that may be another by now.
        rm -f /data/pg/postmaster.pid /tmp/.s.PGSQL.*
        while sleep 0.2; do :; done &
        exec postgres -D /data/pg -c max_wal_size=64MB -c min_wal_size=32MB \
          -c restart_after_crash=off -c recovery_init_sync_method=syncfs
%s
`, VM, disks, slot, minSlots, maxSlots, image, spec)
}

// Daemon is a program of an environment.
type Daemon struct {
	Program       string
	HasFailpoints bool
	// AtLeast so many copies run once everything has settled. A pod's status cannot tell that: it says
	// ready for a moment after its process was killed.
	AtLeast int
}

// Environment is one host or a cluster, in which the VM of Manifest has been created.
type Environment struct {
	// Bellows returns a command of the CLI.
	Bellows func(ctx context.Context, args ...string) *exec.Cmd
	// Dial connects to Postgres.
	Dial func(context.Context) (net.Conn, error)
	// Processes returns all that belong to the environment. No other is ever signalled.
	Processes func() []int
	// Failpoints is the directory in which they are armed, and Volume a pattern for the files of the database's volumes.
	Failpoints, Volume string
	// Storage, unless empty, is a directory on the small file system that has the volume.
	Storage string
	// OnlyMigrations leaves out the other operations.
	OnlyMigrations bool
	// Snapshots adds snapshots and restores to the operations.
	Snapshots bool
	// Faults are those that only this environment has.
	Faults []Fault
	// Daemons are the programs, beside the runner, that must not leak.
	Daemons []Daemon

	// Restart, unless nil, does what an operator must for a VM that is not live.
	Restart func(context.Context)
	// Settled returns an error while cleanup or a reservation is pending for a running VM.
	Settled func(context.Context, *v1.VirtualMachine) error
	// Remove deletes the VM, and Leftovers returns an error while anything of it remains.
	Remove    func()
	Leftovers func(context.Context) error
}
