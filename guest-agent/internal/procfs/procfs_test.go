package procfs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/bellows-vm/bellows/proto/units"
)

func TestFileIsRereadInFull(t *testing.T) {
	path := filepath.Join(t.TempDir(), "stat")
	f, err := Open(path, unix.O_RDONLY|unix.O_CREAT)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	if err := os.Chmod(path, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{strings.Repeat("long\n", 3000), "short\n", ""} {
		if err := os.WriteFile(path, []byte(want), 0); err != nil {
			t.Fatal(err)
		}
		if got, err := f.All(); err != nil || string(got) != want {
			t.Errorf("got %d bytes of %d, %v", len(got), len(want), err)
		}
	}
}

func TestFieldMatchesWholeWords(t *testing.T) {
	text := []byte("group_oom_kill 1\noom_kills 2\noom_kill 3\noom 4\nlast")
	for name, want := range map[string]int64{"oom_kill": 3, "oom": 4, "group_oom_kill": 1, "kill": 0, "last": 0} {
		if got := Field(text, name); got != want {
			t.Errorf("%s = %d, want %d", name, got, want)
		}
	}
}

func TestParseMeminfo(t *testing.T) {
	text := []byte("MemTotal:  900 kB\nMemFree:   100 kB\nMemAvailable: 400 kB\nActive: 77 kB\n" +
		"Active(file): 200 kB\nInactive(file): 150 kB\nSwapTotal: 64 kB\nSwapFree: 60 kB\nDirty: 5 kB\nWriteback: 2 kB\n" +
		"AnonPages: 300 kB\nShmem: 30 kB\nKReclaimable: 11 kB\nSlab: 20 kB\nPageTables: 3 kB\nWritebackTmp: 9 kB\n")
	const k = units.KiB
	want := Meminfo{
		Total: 900 * k, Free: 100 * k, Available: 400 * k, Anonymous: 330 * k, Files: 350 * k, Dirty: 7 * k,
		KernelData: 23 * k, KernelCaches: 11 * k, SwapTotal: 64 * k, SwapFree: 60 * k,
	}
	if got, err := ParseMeminfo(text); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	if n := testing.AllocsPerRun(10, func() { _, _ = ParseMeminfo(text) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
	if got, err := ParseMeminfo([]byte("MemTotal: 900 kB\n")); err == nil {
		t.Errorf("without MemAvailable: got %+v", got)
	}
}

func TestZones(t *testing.T) {
	got := ParseZones([]byte(`Node 0, zone      DMA
  per-node stats
      nr_inactive_file 7777
      nr_slab_reclaimable 30
  pages free     5
        min      10
        managed  100
      nr_free_pages 5
Node 0, zone    DMA32
  pages free     500
        min      50
        managed  2000
      nr_zone_inactive_file 200
      nr_zone_active_file 100
Node 0, zone  Movable
  pages free     9000
        min      90
        managed  9999
      nr_zone_inactive_file 800
`))
	want := Zones{
		Kernel: Zone{2100 * pageSize, 750 * pageSize}, Movable: Zone{9999 * pageSize, 9710 * pageSize},
		Watermarks: 150 * pageSize,
	}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCounters(t *testing.T) {
	refaulted, evicted := Paging(
		[]byte("workingset_refault_anon 1\nworkingset_refault_file 2\npgsteal_kswapd 10\npgsteal 30\n"))
	if refaulted != 3*pageSize || evicted != 30*pageSize {
		t.Errorf("refaulted %s, evicted %s", refaulted, evicted)
	}
	some, full := Pressure(
		[]byte("some avg10=1.50 avg60=0.00 avg300=0.00 total=1234\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=56\n"))
	if some != 1234 || full != 56 {
		t.Errorf("some %d, full %d", some, full)
	}
	stolen, vcpus := Stolen([]byte("cpu  1 2 3 4 5 6 7 8 9 10\ncpu0 1 1 1 1 1 1 1 1 1 1\n"))
	if stolen != 80_000 || vcpus != 1 {
		t.Errorf("stolen %d from %d vCPUs", stolen, vcpus)
	}
}
