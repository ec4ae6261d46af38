package disk

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored is a snapshot with a root disk and a volume of 32Mi.
type stored struct {
	*snapstore.Local
	root, volume []byte
}

func storeSnapshot(t *testing.T) (s stored) {
	source, _, _ := offered(t)
	s.root, s.volume = make([]byte, 2*units.MiB), contentOf(t, source)
	copy(s.root[units.MiB:], "the snapshot's root")
	copy(s.root[100:], "and what it has changed of the image")
	dir := snapstore.Dir(t.TempDir())
	to, err := dir.Create(t.Context(), "first", "db")
	must(t, err)
	defer to.Close()
	for part, content := range map[snapstore.PartName][]byte{snapstore.RootPart: s.root, "volume.data": s.volume} {
		must(t, to.Write(t.Context(), part, units.Bytes(len(content)), snapstore.StreamExtents(bytes.NewReader(content))))
	}
	must(t, to.Commit(t.Context(), &snapstore.Manifest{ID: "id", VM: []byte("{}")}))
	s.Local, err = dir.OpenLocal("first")
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

// withImage returns a VM whose image is larger than the snapshot's root disk, and has no zeros.
func withImage(t *testing.T, volume string) Store { return withImageOf(t, volume, 5*units.MiB/2) }

func withImageOf(t *testing.T, volume string, size units.Bytes) Store {
	s := withVolume(t, volume)
	s.Base = filepath.Join(s.Dir, "image.qcow2")
	must(t, os.WriteFile(s.Base+".raw", bytes.Repeat([]byte("base"), int(size/4)), 0o600))
	must(t, qemuImg(t.Context(), s.Dir, "convert", "-f", "raw", "-O", "qcow2", s.Base+".raw", s.Base))
	return s
}

func (s stored) restore(ctx context.Context, to Store, request runnerapi.Restore, progress func(units.Bytes)) error {
	plan, err := to.PlanRestore(ctx,
		Restore{Restore: request, Reader: s.Local, Manifest: s.Manifest(), Progress: progress})
	if err != nil {
		return err
	}
	return to.Restore(ctx, plan)
}

func noProgress(units.Bytes) {}

// guestsView returns a disk's content, with that of its base.
func guestsView(t *testing.T, path string) []byte {
	format, raw := "raw", filepath.Join(t.TempDir(), "raw")
	if strings.HasSuffix(path, ".qcow2") {
		format = "qcow2"
	}
	must(t, qemuImg(t.Context(), "/", "convert", "-f", format, path, raw))
	content, err := os.ReadFile(raw)
	must(t, err)
	return content
}

func (s stored) wantRestored(t *testing.T, to Store) {
	t.Helper()
	f, err := to.Open(t.Context(), runnerapi.Desired{})
	must(t, err)
	f.Close()
	volume, _, err := volumePath(to.Machine.Disks[0])
	must(t, err)
	if !bytes.Equal(guestsView(t, to.overlay())[:len(s.root)], s.root) {
		t.Error("the root disk differs")
	}
	if !bytes.Equal(guestsView(t, volume)[sector:len(s.volume)], s.volume[sector:]) || to.RestoreBegun("next") {
		t.Error("the volume differs, or is not finished")
	}
}

// usedDevice returns a file that stands for a block device of 32Mi, which is blank only at its ends.
func usedDevice(t *testing.T) string {
	path, content := filepath.Join(t.TempDir(), "device"), make([]byte, 32*units.MiB)
	copy(content[2*units.MiB:], bytes.Repeat([]byte("old"), 8<<20))
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestARestoreWritesTheSnapshotsDisks(t *testing.T) {
	s := storeSnapshot(t)
	for _, volume := range []string{t.TempDir(), usedDevice(t)} {
		to := withImage(t, volume)
		for range 2 { // A driver repeats a restore that it has not seen end.
			must(t, s.restore(t.Context(), to, runnerapi.Restore{ID: "one"}, noProgress))
			s.wantRestored(t, to)
		}
		err := s.restore(t.Context(), to, runnerapi.Restore{ID: "two"}, noProgress)
		if err == nil || !strings.Contains(err.Error(), "already has data") {
			t.Errorf("another restore: %v", err)
		}
		must(t, s.restore(t.Context(), to, runnerapi.Restore{ID: "two", Overwrite: true}, noProgress))
		s.wantRestored(t, to)
	}
}

func TestARestoredRootDiskMayBeLargerThanItsImage(t *testing.T) {
	s := storeSnapshot(t)
	for _, size := range []units.Bytes{units.MiB / 2, units.MiB} {
		to := withImageOf(t, t.TempDir(), size)
		must(t, s.restore(t.Context(), to, runnerapi.Restore{ID: "one"}, noProgress))
		s.wantRestored(t, to)
	}
}

func TestARestoreNeedsNoPathToTheImage(t *testing.T) {
	s, to := storeSnapshot(t), withImageOf(t, t.TempDir(), units.MiB)
	image := to.Base + ".moved"
	must(t, os.Rename(to.Base, image))
	f, err := os.Open(image)
	must(t, err)
	defer f.Close()
	// As in a pod, only this process can follow the link.
	must(t, os.Symlink(fmt.Sprint("/proc/self/fd/", f.Fd()), to.Base))
	must(t, s.restore(t.Context(), to, runnerapi.Restore{ID: "one"}, noProgress))
	must(t, os.Rename(image, to.Base))
	s.wantRestored(t, to)
}

func TestABranchReadsNothingAndWritesOnlyToItsOverlays(t *testing.T) {
	s, to := storeSnapshot(t), withVolume(t, t.TempDir())
	to.Base = filepath.Join(to.Dir, "base"+runnerapi.RawSuffix)
	must(t, os.Link(s.Path(snapstore.RootPart), to.Base))
	must(t, os.WriteFile(to.Base+runnerapi.DigestSuffix, []byte(s.Manifest().RootDigest()), 0o600))
	must(t, s.restore(t.Context(), to, runnerapi.Restore{ID: "one", CopyOnWrite: true},
		func(units.Bytes) { t.Error("the snapshot was copied") }))
	s.wantRestored(t, to)
	volume := filepath.Join(to.Machine.Disks[0].Source, runnerapi.VolumeOverlayFile)
	for _, overlay := range []string{to.overlay(), volume} {
		must(t, exec.Command("qemu-io", "-c", "write 1M 64k", overlay).Run())
	}
	must(t, snapstore.Verify(t.Context(), s.Local, s.Manifest()))
	// A rollback makes the volume a plain file.
	must(t, s.restore(t.Context(), to, runnerapi.Restore{ID: "two", Overwrite: true}, noProgress))
	s.wantRestored(t, to)
	if left, _ := os.ReadDir(to.Machine.Disks[0].Source); len(left) != 1 {
		t.Errorf("the volume has %v", left)
	}
}

func TestADamagedSnapshotOverwritesNothing(t *testing.T) {
	s, to := storeSnapshot(t), withImage(t, t.TempDir())
	_, err := openOnce(t, to)
	must(t, err)
	before, path := contentOf(t, to), s.Path(snapstore.VolumePart("data"))
	info, err := os.Stat(path)
	must(t, err)
	s.volume[len(s.volume)-1]++
	// As when the storage changes a bit by itself, the file's time stays.
	must(t, errors.Join(os.Chmod(path, 0o600), os.WriteFile(path, s.volume, 0)))
	must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
	type remote struct{ snapstore.Reader }
	_, err = to.PlanRestore(t.Context(),
		Restore{Restore: runnerapi.Restore{ID: "one", Overwrite: true}, Reader: remote{s.Local}, Manifest: s.Manifest()})
	if err == nil || !strings.Contains(err.Error(), `snapshot "first" is damaged`) ||
		!bytes.Equal(before, contentOf(t, to)) {
		t.Errorf("got %v", err)
	}
}

func TestARollbackHasBegunOnlyOnceItMayHaveChangedADisk(t *testing.T) {
	s, to := storeSnapshot(t), withImage(t, t.TempDir())
	_, err := openOnce(t, to)
	must(t, err)
	request := runnerapi.Restore{ID: "one", Overwrite: true}
	ctx, interrupt := context.WithCancel(t.Context())
	if err := s.restore(ctx, to, request, func(units.Bytes) { interrupt() }); err == nil || to.RestoreBegun("one") {
		t.Errorf("interrupted while it prepares the root disk (%v), it counts as begun", err)
	}
	must(t, s.restore(t.Context(), to, request, noProgress))
	inNewPod, withoutVolumes := to, to
	inNewPod.Dir, withoutVolumes.Machine.Disks = t.TempDir(), nil
	if !inNewPod.RestoreBegun("one") || !withoutVolumes.RestoreBegun("one") {
		t.Error("a later attempt would take the disks for untouched")
	}
}

func TestAReadOnlyVolumesVersionFollowsItsSuperblock(t *testing.T) {
	s := withImage(t, t.TempDir())
	_, err := openOnce(t, s)
	must(t, err)
	s.Machine.Disks[0].ReadOnly = true
	version := func() string {
		all, err := s.ReadOnlyVersions()
		must(t, err)
		return all["data"]
	}
	first, again := version(), version()
	path, _, err := volumePath(s.Machine.Disks[0])
	must(t, err)
	must(t, exec.Command("/sbin/tune2fs", "-C", "1", path).Run()) // as a mount does
	if mounted := version(); first != again || first == mounted {
		t.Errorf("the versions are %q, %q and after a mount %q", first, again, mounted)
	}
}

func TestNoGuestBootsFromAnUnfinishedRestore(t *testing.T) {
	s := storeSnapshot(t)
	for _, volume := range []string{t.TempDir(), usedDevice(t)} {
		to, request := withImage(t, volume), runnerapi.Restore{ID: "one"}
		ctx, interrupt := context.WithCancel(t.Context())
		interrupted := s.restore(ctx, to, request, func(units.Bytes) { interrupt() })
		_, err := openOnce(t, to)
		if interrupted == nil || !strings.Contains(fmt.Sprint(err), "unfinished restore") || !to.RestoreBegun("next") {
			t.Errorf("after %v, a boot gives %v", interrupted, err)
		}
		must(t, s.restore(t.Context(), to, request, noProgress))
		s.wantRestored(t, to)
	}
}

func TestARestoreNeedsADeviceThatIsLargeEnough(t *testing.T) {
	small, want := device(t, 0, "")
	err := storeSnapshot(t).restore(t.Context(), withImage(t, small), runnerapi.Restore{ID: "one"}, noProgress)
	got, _ := os.ReadFile(small)
	if err == nil || !strings.Contains(err.Error(), "needs 32Mi") || !bytes.Equal(got, want) {
		t.Errorf("got %v", err)
	}
}
