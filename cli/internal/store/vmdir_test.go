package store

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// format1 stands for the VMs that users already have. It must never be edited.
const format1 = VMDir("testdata/format-1")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)))
}

func names(dir string) (all []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		all = append(all, e.Name())
	}
	return all
}

func TestFormat1Loads(t *testing.T) {
	r, err := format1.Load()
	check(t, err)
	want := v1.Guest{
		CPUs:           v1.CPUs{Min: 250, Use: 2000, Max: 4000},
		MemorySlotSize: v1.Quantity(512 * units.MiB), MemorySlots: v1.MemorySlots{Min: 1, Use: 3, Max: 8},
		RootDisk: v1.RootDisk{Image: "postgres-vm:latest", Size: v1.Quantity(8 * units.GiB), ImagePullPolicy: "IfNotPresent"},
		Args:     []string{"-c", "fsync=on"}, Env: []v1.EnvVar{{Name: "PGDATA", Value: "/data"}},
		Ports: []v1.Port{{Name: "postgres", Port: 5432, Protocol: "TCP"}, {Port: 53, Protocol: "UDP"}},
	}
	if diff := cmp.Diff(want, r.VM.Spec.Guest); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if fmt.Sprint(r.VM.Spec.Network) != "{[127.0.0.1:15432->5432/tcp 127.0.0.1:5353->53/udp] true []}" ||
		r.VM.Status.Phase != v1.Succeeded || r.VM.Spec.RestartPolicy != v1.RestartNever {
		t.Errorf("got %+v", r)
	}
	check(t, r.VM.Validate().ToAggregate())
}

func TestLoadRefuses(t *testing.T) {
	for content, want := range map[string]string{
		`{"formatVersion": 2, "vm": {}}`:       "has format 2, and this release reads up to 1: upgrade Bellows",
		`{"vm": "new", "formatVersion": 2}`:    "upgrade Bellows",
		`{"formatVersion": 1, "vm": {"spec": `: "vm.json is damaged",
		`{"formatVersion": 1}`:                 "contains no VM",
		``:                                     "vm.json is damaged",

		`{"formatVersion": 2, "vm": {"spec": {"guest": {"cpus": {"use": {}}}}}}`: "upgrade Bellows",
	} {
		d := VMDir(t.TempDir())
		write(t, d.path("vm.json"), content)
		if _, err := d.Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", content, err, want)
		}
	}
}

func TestLifeOfADirectory(t *testing.T) {
	home, image := t.TempDir(), filepath.Join(t.TempDir(), "image")
	wantVMs := func(want ...string) {
		t.Helper()
		if got := names(filepath.Join(home, "vms")); !slices.Equal(got, want) {
			t.Errorf("the directory of VMs holds %q, want %q", got, want)
		}
	}
	record, err := format1.Load()
	check(t, err)
	if _, _, err := CreateVM(home, record, image, "sum"); err == nil {
		t.Error("a VM was made with no image")
	}
	wantVMs()

	write(t, image, "disk")
	d, lock, err := CreateVM(home, record, image, "sum")
	check(t, err)
	defer lock.Close()
	if _, _, err := CreateVM(home, record, image, "sum"); err == nil ||
		!strings.Contains(err.Error(), `a VM named "db" exists`) {
		t.Errorf("the same name again: %v", err)
	}
	wantVMs("db")

	check(t, os.Remove(image))
	if base, err := os.ReadFile(d.Base()); err != nil || string(base) != "disk" || !d.Locked() {
		t.Errorf("the base holds %q, %v; locked: %t", base, err, d.Locked())
	}
	loaded, err := d.Load()
	if diff := cmp.Diff(record, loaded, cmpopts.EquateComparable(netip.Addr{})); err != nil || diff != "" {
		t.Errorf("%v (-saved +loaded):\n%s", err, diff)
	}
	if found, err := FindVM(home, "../vms/db"); err == nil {
		t.Errorf("a path was taken for a name: %s", found)
	}
	check(t, d.Remove())
	wantVMs()
}

func TestListVMsSkipsWhatACrashLeft(t *testing.T) {
	home := t.TempDir()
	for _, file := range []string{"b/vm.json", "a/vm.json", ".new-1/vm.json", ".removed-c/vm.json", "empty/lock"} {
		write(t, filepath.Join(home, "vms", file), "")
	}
	if got, err := ListVMs(home); err != nil || len(got) != 2 || got[0].Name() != "a" || got[1].Name() != "b" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestKeepRunnerWithDisk(t *testing.T) {
	for _, c := range []struct {
		killed string
		files  []string
		holder int
		left   []string
	}{
		{"before any runner", nil, 1, nil},
		{"while the first disk was made", []string{"1/root.qcow2.unfinished"}, 1, []string{"1"}},
		{"while running", []string{"3/root.qcow2"}, 3, []string{"3"}},
		{"while a target started", []string{"3/root.qcow2", "4/runner.sock"}, 3, []string{"3"}},
		{"during the copy", []string{"3/root.qcow2", "4/root.qcow2.unfinished"}, 3, []string{"3"}},
		{"after the commit", []string{"3/root.qcow2", "4/root.qcow2"}, 4, []string{"4"}},
		{"after the commit to runner 10", []string{"9/root.qcow2", "10/root.qcow2"}, 10, []string{"10"}},
		{"while the source was removed", []string{"3/final.json", "4/root.qcow2"}, 4, []string{"4"}},
		{"in a second migration", []string{"1/root.qcow2", "2/root.qcow2", "3/root.qcow2.unfinished"}, 2, []string{"2"}},
	} {
		d := VMDir(t.TempDir())
		for _, file := range c.files {
			write(t, d.path("runners/"+file), "")
		}
		for range 2 {
			if holder, err := d.KeepRunnerWithDisk(); err != nil || holder != c.holder ||
				!slices.Equal(names(d.path("runners")), c.left) {
				t.Errorf("killed %s: got runner %d, %v, with %q left", c.killed, holder, err, names(d.path("runners")))
			}
		}
	}
}

func TestLock(t *testing.T) {
	d := VMDir(t.TempDir())
	if d.Locked() {
		t.Error("a new directory is locked")
	}
	lock, err := d.Lock()
	check(t, err)
	// Looking must not release it, as closing a file does to a process's classic lock.
	if !d.Locked() {
		t.Error("the lock is not seen")
	}
	if _, err := d.Lock(); !errors.Is(err, ErrLocked) {
		t.Errorf("a second lock: %v", err)
	}
	lock.Close()
	if d.Locked() {
		t.Error("the lock outlives its file")
	}
}

func TestLogKeepsTwoFiles(t *testing.T) {
	d := VMDir(t.TempDir())
	for _, text := range []string{"first", "second", "third"} {
		// Each writer is a new supervisor, which finds the last one's log full.
		if text != "first" {
			check(t, os.Truncate(d.path("workload.log"), 32<<20))
		}
		w, err := d.LogWriter()
		check(t, err)
		_, _ = io.WriteString(w, text)
	}
	var out bytes.Buffer
	check(t, d.CopyLog(t.Context(), &out, backend.LogOptions{}))
	if got := out.Bytes(); len(got) != 32<<20+5 || !bytes.HasPrefix(got, []byte("second")) ||
		!bytes.HasSuffix(got, []byte("third")) {
		t.Errorf("got %d bytes, starting %.6q", len(got), got)
	}
}

func TestFollowLogThroughRotationUntilTheVMStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := VMDir(t.TempDir())
		lock, err := d.Lock()
		check(t, err)
		w, err := d.LogWriter()
		check(t, err)
		_, _ = io.WriteString(w, "one ")
		var out strings.Builder
		done := make(chan error)
		go func() { done <- d.CopyLog(t.Context(), &out, backend.LogOptions{Follow: true}) }()
		synctest.Wait()

		_, _ = io.WriteString(w, "two ")
		w.size = maxLogSize
		_, _ = io.WriteString(w, "three")
		lock.Close()
		if err := <-done; err != nil || out.String() != "one two three" {
			t.Errorf("got %q, %v", &out, err)
		}
	})
}
