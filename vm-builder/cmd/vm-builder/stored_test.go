package main

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestTheSourceMayBeAStoredImage(t *testing.T) {
	s, name := newSandbox(t), it.NewRegistry(t).Ref("app:1")
	s.expect(s.command("--size=32M", "--dst", name, "--file=first.qcow2"), 0, "Stored")
	s.expect(s.command("--src", name, "--dst=copy"), 0, "Stored copy:latest")
	s.expectFiles("home/images/disks/*", 1)
	s.expect(s.command("--src", name, "--file=second.qcow2"), 0, "Wrote")
	first, _ := os.ReadFile(filepath.Join(s.dir, "first.qcow2"))
	second, _ := os.ReadFile(filepath.Join(s.dir, "second.qcow2"))
	if !bytes.Equal(first, second) {
		t.Error("the disks differ")
	}
	s.expect(s.command("--quiet", "--src", name, "--dst=copy", "--user=app"),
		1, "the stored image of that name is a VM image")
}
