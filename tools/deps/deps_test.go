package main

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// fakeHost has everything but what it lacks.
type fakeHost struct {
	lacks []string
	// failing is the apt-get command that fails.
	failing string
	ran     []string
}

func (h *fakeHost) has(what string) bool              { return !slices.Contains(h.lacks, what) }
func (h *fakeHost) HasProgram(name string) bool       { return h.has(name) }
func (h *fakeHost) HasStaticProgram(name string) bool { return h.has("static " + name) }
func (h *fakeHost) HasFile(pattern string) bool       { return h.has(pattern) }
func (h *fakeHost) HasApt() bool                      { return h.has("apt") }
func (h *fakeHost) IsRoot() bool                      { return h.has("root") }

func (h *fakeHost) Run(argv []string) error {
	h.ran = append(h.ran, strings.Join(argv, " "))
	if slices.Contains(argv, h.failing) {
		return errors.New("exit status 100")
	}
	return nil
}

func TestEnsure(t *testing.T) {
	const (
		aptGet  = "env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "
		update  = aptGet + "update"
		install = aptGet + "install --yes --no-install-recommends "
	)
	for name, tc := range map[string]struct {
		groups  string
		host    fakeHost
		wantRan []string
		wantErr string
	}{
		"nothing missing":      {groups: "test kernel", host: fakeHost{lacks: []string{"root", "sudo", "apt"}}},
		"another group's need": {groups: "run", host: fakeHost{lacks: []string{"bison"}}},
		"each package once": {
			groups: "test kernel", host: fakeHost{lacks: []string{"qemu-img", "gcc", "static busybox"}},
			wantRan: []string{update, install + "busybox-static gcc qemu-utils"},
		},
		"no server for pgbench": {
			groups: "demo", host: fakeHost{lacks: []string{"pgbench", "/usr/lib/*/libpq.so.5"}},
			wantRan: []string{update, install + "libpq5"},
		},
		"sudo": {
			groups: "run", host: fakeHost{lacks: []string{"debugfs", "root"}},
			wantRan: []string{"sudo " + update, "sudo " + install + "e2fsprogs"},
		},
		"only a service that was just installed is turned off": {
			groups: "cluster", host: fakeHost{lacks: []string{"etcd", "runc", "root"}},
			wantRan: []string{"sudo " + update, "sudo " + install + "etcd-server runc", "sudo systemctl disable --now etcd"},
		},
		"a service without systemd": {
			groups: "cluster", host: fakeHost{lacks: []string{"etcd", "/run/systemd/system"}},
			wantRan: []string{update, install + "etcd-server", "invoke-rc.d etcd stop", "update-rc.d etcd disable"},
		},
		"no sudo": {
			groups: "run", host: fakeHost{lacks: []string{"debugfs", "root", "sudo"}},
			wantErr: "packages are missing and there is no sudo: as root, run: apt-get install e2fsprogs",
		},
		"not Debian": {
			groups: "demo", host: fakeHost{lacks: []string{"apt", "pgbench", "qemu-img"}},
			wantErr: "this host is not Debian: install its equivalents of pgbench qemu-utils",
		},
		"a broken source": {
			groups: "kernel", host: fakeHost{lacks: []string{"flex"}, failing: "update"},
			wantRan: []string{update, install + "flex"},
		},
		"installation fails": {
			groups: "kernel", host: fakeHost{lacks: []string{"flex"}, failing: "install"},
			wantRan: []string{update, install + "flex"}, wantErr: "install flex: exit status 100",
		},
		"unknown group": {groups: "tests", wantErr: `no group "tests": choose from cluster, demo, dist, kernel, run, test`},
		"no group":      {wantErr: "name one or more groups: cluster, demo, dist, kernel, run, test"},
	} {
		t.Run(name, func(t *testing.T) {
			var gotErr string
			if err := Ensure(&tc.host, strings.Fields(tc.groups)); err != nil {
				gotErr = err.Error()
			}
			if gotErr != tc.wantErr {
				t.Errorf("got error %q, want %q", gotErr, tc.wantErr)
			}
			if diff := cmp.Diff(tc.wantRan, tc.host.ran); diff != "" {
				t.Errorf("commands (-want +got):\n%s", diff)
			}
		})
	}
}
