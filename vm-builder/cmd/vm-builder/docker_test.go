package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

// fakeDocker has an image named local:1, and what the file "app" says about app:1.
const fakeDocker = `cd "$(dirname "$0")"
case "$*" in
context* | version) ;;
"image inspect -- "*/local:1) echo '[{}]' ;;
"image inspect --format "*/local:1) echo sha256:abc ;;
"save --output "*) cp saved.tar "$OLDPWD/$3" ;;
"image inspect -- app:1") cat app ;;
"load --input "*) cp "$3" loaded.tar ;;
*) exit 1 ;;
esac`

func TestRunningDockerGivesTheSourceAndGetsTheResult(t *testing.T) {
	s, ref := newSandbox(t), it.NewRegistry(t).Ref("local:1")
	s.first("docker", fakeDocker)
	source := it.Image(t, v1.Config{}, it.Tar(t, it.File("a", "")))
	it.Check(t, tarball.WriteToFile(filepath.Join(s.dir, "path/saved.tar"), name.MustParseReference("local:1"), source))
	s.expect(s.command("--src="+ref, "--dst=app:1", "--quiet", "--no-docker"), 1, "cannot be pulled")
	s.expect(s.command("--src="+ref, "--dst=app:1"), 0, "Tagged app:1 in Docker")

	loaded, digest := filepath.Join(s.dir, "path/loaded.tar"), s.inspect("app:1").Digest
	image, err := tarball.ImageFromPath(loaded, new(name.MustParseReference("app:1").(name.Tag)))
	it.Check(t, err)
	if files := list(t, image); len(files) != 2 || files[1] != "disk.qcow2.digest 444 "+digest {
		t.Errorf("Docker got %q", files)
	}

	it.Check(t, os.Remove(loaded))
	s.write("path/app", `[{"Config": {"Labels": {"vm.neon.tech/disk-digest": "`+digest+`"}}}]`)
	s.expect(s.command("--src="+ref, "--dst=app:1"), 0, "Tagged app:1 in Docker")
	s.expectFiles("path/loaded.tar", 0)
}
