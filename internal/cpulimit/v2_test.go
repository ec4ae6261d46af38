package cpulimit

import (
	"testing"
	"testing/fstest"
)

func TestNearestWithCPU(t *testing.T) {
	hierarchy := fstest.MapFS{
		"cgroup.subtree_control":             {Data: []byte("cpuset cpu io memory\n")},
		"user/cgroup.subtree_control":        {Data: []byte("memory cpu\n")},
		"user/pinned/cgroup.subtree_control": {Data: []byte("cpuset memory\n")},
	}
	for own, want := range map[string]string{
		"/user": "/user", "/user/pinned/shell": "/user", "/system/daemon": "/", "/": "/", "": "/", "/../outside": "/",
	} {
		if got, err := nearestWithCPU(hierarchy, own); err != nil || got != want {
			t.Errorf("from %q: got %q, %v; want %q", own, got, err, want)
		}
	}
	delete(hierarchy, "cgroup.subtree_control")
	if got, err := nearestWithCPU(hierarchy, "/system/daemon"); err == nil {
		t.Errorf("with no controller above: got %q", got)
	}
}
