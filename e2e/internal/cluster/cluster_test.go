package cluster

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseHierarchies(t *testing.T) {
	for name, tc := range map[string]struct {
		mounts  string
		want    []hierarchy
		unified bool
	}{
		"version 2": {
			mounts: "cgroup2 /sys/fs/cgroup cgroup2 rw,nosuid,nsdelegate 0 0\nnone /run/other cgroup2 rw 0 0\n",
			want:   []hierarchy{{"/sys/fs/cgroup", "cgroup2", ""}}, unified: true,
		},
		"hybrid": {
			mounts: `tmpfs /sys/fs/cgroup tmpfs ro,mode=755 0 0
cgroup2 /sys/fs/cgroup/unified cgroup2 rw,relatime 0 0
cgroup /sys/fs/cgroup/systemd cgroup rw,nosuid,xattr,release_agent=/lib/agent,name=systemd 0 0
cgroup /sys/fs/cgroup/cpu,cpuacct cgroup rw,relatime,cpu,cpuacct 0 0
`,
			want: []hierarchy{
				{"/sys/fs/cgroup/unified", "cgroup2", ""},
				{"/sys/fs/cgroup/systemd", "cgroup", "none,xattr,name=systemd"},
				{"/sys/fs/cgroup/cpu,cpuacct", "cgroup", "cpu,cpuacct"},
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			got := parseHierarchies(tc.mounts)
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("hierarchies (-want +got):\n%s", diff)
			}
			if unified(got) != tc.unified {
				t.Errorf("unified is %t", !tc.unified)
			}
		})
	}
}

func TestRemoveKeepsOtherFiles(t *testing.T) {
	dir := t.TempDir()
	notes := filepath.Join(dir, "notes")
	if err := os.WriteFile(notes, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := Remove(dir); err == nil || !exists(notes) {
		t.Errorf("got error %v, and the file is there: %t", err, exists(notes))
	}
	if _, err := Open(dir); !errors.Is(err, ErrNotUp) {
		t.Errorf("Open: got %v, want ErrNotUp", err)
	}
}
