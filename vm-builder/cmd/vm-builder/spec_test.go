package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/proto/vmimage"
	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func (s sandbox) write(name, content string) {
	s.t.Helper()
	path := filepath.Join(s.dir, name)
	it.Check(s.t, os.MkdirAll(filepath.Dir(path), 0o755))
	it.Check(s.t, os.WriteFile(path, []byte(content), 0o700))
}

// first puts a script ahead of the host's program of that name.
func (s sandbox) first(program, script string) {
	s.write("path/"+program, "#!/bin/sh\n"+script)
	s.t.Setenv("PATH", filepath.Join(s.dir, "path")+":"+os.Getenv("PATH"))
}

type inspected struct {
	Disk, Digest string
	SizeBytes    int
	Config       vmimage.Config
}

func (s sandbox) inspect(what string) (got inspected) {
	s.t.Helper()
	cmd := s.command()
	cmd.Args = []string{cmd.Args[0], "inspect", what}
	out, err := cmd.Output()
	it.Check(s.t, err)
	it.Check(s.t, json.Unmarshal(out, &got))
	return got
}

func TestSpecWithoutAnEngine(t *testing.T) {
	s := newSandbox(t, it.Symlink("bin", "usr/bin"), it.Symlink("usr/bin/sh", "../lib/dash"),
		it.File("usr/lib/dash", "").Owned(0, 0, 0o755))
	s.write("vm/tool", "one")
	s.write("vm/spec.yaml", `
commands: [{name: db, user: pg, sysvInitAction: respawn, shell: "a\n'$b'"}]
shutdownHook: bye
files: [{filename: sub/tool, hostPath: tool}, {filename: conf, content: text}]
merge: |
  COPY sub/tool /bin
  COPY --chown=5:6 --chmod=640 conf /etc/new/app.conf
`)
	args := []string{"--dst=app", "--spec=vm/spec.yaml", "--size=32M"}
	s.expect(s.command(append(args, "--file=out.qcow2")...), 0, "Unpacking")
	got := s.inspect("app")
	want := inspected{got.Disk, s.inspect("out.qcow2").Digest, 32 << 20, vmimage.Config{
		FormatVersion: 2, ShutdownHook: "bye", Volumes: []string{},
		Commands: []vmimage.Command{{Name: "db", User: "pg", Action: vmimage.Respawn, Script: "a\n'$b'"}},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	d := it.OpenQcow2(t, got.Disk)
	d.Expect("stat /usr/bin/tool", "Mode: 0700", "User: 0 Group: 0", "Size: 3")
	d.Expect("stat /etc/new/app.conf", "Mode: 0640", "User: 5 Group: 6", "Size: 4")
	d.Expect("stat /etc/new", "Mode: 0755", "User: 5 Group: 6")

	if out, err := s.command(args...).CombinedOutput(); err != nil || strings.Contains(string(out), "Unpacking") {
		t.Errorf("with nothing changed: %v: %s", err, out)
	}
	s.write("vm/tool", "two")
	s.expect(s.command(args...), 0, "Unpacking")
}

func TestSpecThatCannotWork(t *testing.T) {
	s := newSandbox(t, it.Symlink("bin/sh", "absent"))
	s.write("spec", "commands: [{name: db, sysvInitAction: once, shell: x}]")
	s.expect(s.command("--quiet", "--file=out", "--spec=spec"), 1, `command "db" needs /bin/sh`)

	s.write("spec", "files: [{filename: a, content: b}]")
	s.expect(s.command("--file=out", "--spec=spec"), 0, "warning: the spec's files are only the build context")

	s.write("spec", "# nothing")
	s.expect(s.command("--file=out", "--spec=spec"), 0, "warning: spec is empty")

	s.write("spec", "merge: RUN true")
	qemuImg, err := exec.LookPath("qemu-img")
	it.Check(t, err)
	s.first("qemu-img", "exec "+qemuImg+` "$@"`)
	t.Setenv("PATH", filepath.Join(s.dir, "path"))
	s.expect(s.command("--quiet", "--file=out", "--spec=spec"), 1, "needs Docker, Podman or Buildah")
}

func TestBuildAndMergeWithBuildah(t *testing.T) {
	path, err := exec.LookPath("busybox")
	it.Check(t, err)
	busybox, err := os.ReadFile(path)
	it.Check(t, err)
	s := newSandbox(t)
	s.first("podman", "exit 1")
	source := "--src=oci:" + it.Layout(t,
		it.Image(t, v1.Config{User: "7", Cmd: []string{"app"}, Env: []string{"PATH=/bin", "A=source"}},
			it.Tar(t, it.File("bin/busybox", string(busybox)).Owned(0, 0, 0o755), it.Symlink("bin/sh", "busybox")),
			it.Tar(t, it.File("old", ""), it.File("kept", "").Owned(3, 4, 0o4750))))
	s.write("spec", `
files: [{filename: part, content: staged}]
build: |
  FROM scratch AS stage
  COPY part /made
merge: |
  ARG WORD
  COPY --from=stage /made /part
  RUN echo "$(busybox cat /part) $A $WORD $(busybox id -u)" >/result && busybox rm /old
  ENV B=merge
`)
	s.expect(s.command(source, "--dst=app", "--spec=spec", "--build-arg=WORD=a,b c"), 0, "merge with buildah")
	got := s.inspect("app")
	if diff := cmp.Diff(vmimage.Config{
		FormatVersion: 1, User: "7", Cmd: []string{"app"}, Env: []string{"PATH=/bin", "A=source",
			"B=merge"}, Volumes: []string{},
	}, got.Config); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	d := it.OpenQcow2(t, got.Disk)
	d.Expect("cat /result", "staged source a,b c 0")
	d.Expect("stat /old", "not found")
	d.Expect("stat /kept", "Mode: 04750", "User: 3 Group: 4")

	s.write("spec", "merge: RUN echo the-$A-cause; exit 3")
	s.expect(s.command(source, "--quiet", "--dst=app", "--spec=spec"), 1, "the-source-cause")
	s.expectFiles("home/images/tmp/*", 0)
}
