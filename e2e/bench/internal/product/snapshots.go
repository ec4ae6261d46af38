package product

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/bellows-vm/bellows/e2e/bench/internal/subject"
	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/proto/units"
)

const (
	volumePath = "/data"
	dataFile   = volumePath + "/file"
	pageSize   = 8 * units.KiB
	// branchPort is known in advance, so that looking it up is not timed. The benchmark has its own network namespace.
	branchPort = 15432
)

// Fill writes a file of random bytes to the side's Volume. It bypasses the guest's cache, so that the size of the
// disk does not change what is in memory.
func (v *VM) Fill(ctx context.Context, size units.Bytes) error {
	return v.do(ctx, "exec", "--", "dd", "if=/dev/urandom", "of="+dataFile, "bs=1M",
		fmt.Sprint("count=", int64(size/units.MiB)), "iflag=fullblock", "oflag=direct", "conv=fsync")
}

// Settle has Postgres do now what it would later do to new tables, which would count as a branch's or a backup's data.
func (v *VM) Settle(ctx context.Context) error {
	return v.do(ctx, "exec", "--", "psql", "--username=postgres", "--command=vacuum analyze", "--command=checkpoint")
}

// scatter overwrites one page, at a random place, in every hundred. Perl is in every Debian image.
const scatter = `my ($path, $page) = @ARGV;
open(my $file, "+<", $path) or die $!;
open(my $random, "<", "/dev/urandom") or die $!;
for my $run (0 .. int((-s $file) / $page / 100) - 1) {
	sysread($random, my $data, $page) == $page or die $!;
	sysseek($file, ($run * 100 + int(rand(100))) * $page, 0) && syswrite($file, $data) == $page or die $!;
}
exec "sync" or die $!`

// ChangeOnePercent overwrites scattered 8 KiB pages of the file that Fill wrote, as a database would.
func (v *VM) ChangeOnePercent(ctx context.Context) error {
	return v.do(ctx, "exec", "--", "perl", "-e", scatter, dataFile, fmt.Sprint(int64(pageSize)))
}

// Snapshot is a snapshot on the side's host.
type Snapshot struct {
	side Side
	name string
}

// Snapshot takes one.
func (v *VM) Snapshot(ctx context.Context, flags ...string) (Snapshot, error) {
	s := Snapshot{v.side, newName()}
	_, err := v.side.Host.Bellows(ctx, append([]string{"snapshot", "create", v.name, s.name}, flags...)...)
	return s, err
}

// Remove deletes the snapshot.
func (s Snapshot) Remove() error {
	_, err := s.side.Host.Bellows(context.Background(), "snapshot", "rm", s.name)
	return err
}

// Branch starts a copy of a VM that runs Postgres. Only one may exist at a time.
func (s Snapshot) Branch(ctx context.Context) (*VM, error) {
	v := &VM{side: s.side, name: newName(), ports: map[int]int{subject.PostgresPort: branchPort}}
	_, err := s.side.Host.Bellows(ctx, "branch", "snapshot/"+s.name, v.name,
		"--publish", fmt.Sprint(branchPort, ":", subject.PostgresPort))
	return v, err
}

// Backup sends the VM's disks to a directory.
func (v *VM) Backup(ctx context.Context, repository string) error {
	cmd := v.side.Host.Command(ctx, "bellows", "backup", "vm/"+v.name, "--repository", repository)
	cmd.Env = append(cmd.Env, "BELLOWS_REPOSITORY_PASSWORD=benchmark")
	_, err := host.Output(cmd)
	return err
}

// Usage is the sum over the files below a directory. A file with several names counts once.
type Usage struct{ Length, Allocated units.Bytes }

// UsageOf may be called while VMs create and remove files.
func UsageOf(dir string) (u Usage, err error) {
	seen := map[uint64]bool{}
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil || !info.Mode().IsRegular() {
			return err
		}
		if stat := info.Sys().(*syscall.Stat_t); !seen[stat.Ino] {
			seen[stat.Ino] = true
			u.Length, u.Allocated = u.Length+units.Bytes(stat.Size), u.Allocated+units.Bytes(stat.Blocks*512)
		}
		return nil
	})
	return u, err
}
