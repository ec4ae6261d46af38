package builder_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/bellows-vm/bellows/internal/subprocess"
	"github.com/bellows-vm/bellows/proto/vmimage"
	"github.com/bellows-vm/bellows/vm-builder/builder"
	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func vmImage(t *testing.T, format, name, disk string) v1.Image {
	data, err := os.ReadFile(disk)
	it.Check(t, err)
	return it.Image(t, v1.Config{Labels: map[string]string{vmimage.FormatLabel: format}},
		it.Tar(t, it.File(name, string(data))))
}

func TestVMImageIsImported(t *testing.T) {
	container := it.Image(t, v1.Config{Cmd: []string{"app"}}, it.Tar(t, it.File("app", "")))
	built, err := newStore(t).Build(t.Context(), "app", from("oci:"+it.Layout(t, container)))
	it.Check(t, err)

	ref := it.NewRegistry(t).Push(t, "vm:1", vmImage(t, "1", vmimage.DiskPath, built.Disk))
	imported, _ := ensure(t, newStore(t), ref, false)
	if imported.Digest != built.Digest || !cmp.Equal(imported.Config, built.Config) {
		t.Errorf("imported %+v, built %+v", imported, built)
	}
}

func TestBadVMImageIsRefused(t *testing.T) {
	dir := t.TempDir()
	create := func(name string, options ...string) string {
		args := append(append([]string{"create", "-f", "qcow2"}, options...), name, "1M")
		_, err := subprocess.QemuImg.Run(t.Context(), subprocess.Call{Dir: dir, Args: args})
		it.Check(t, err)
		return filepath.Join(dir, name)
	}
	blank := create("blank")
	for want, img := range map[string]v1.Image{
		`format "3"`:            vmImage(t, "3", vmimage.DiskPath, blank),
		"but no /disk.qcow2":    vmImage(t, "1", "other", blank),
		"is not usable":         vmImage(t, "1", vmimage.DiskPath, blank),
		"not a qcow2 file":      vmImage(t, "1", vmimage.DiskPath, it.TempFile(t, []byte("text"))),
		"has a backing file":    vmImage(t, "1", vmimage.DiskPath, create("overlay", "-b", blank, "-F", "qcow2")),
		"an external data file": vmImage(t, "1", vmimage.DiskPath, create("split", "-o", "data_file=data")),
	} {
		_, err := newStore(t).Ensure(t.Context(), "oci:"+it.Layout(t, img), builder.Options{})
		it.WantError(t, err, want)
	}
}

func TestNeonVMsImageIsRecognised(t *testing.T) {
	ensureDisk := func(diskHolds string) error {
		root, dir := t.TempDir(), t.TempDir()
		it.Check(t, os.MkdirAll(filepath.Join(root, diskHolds), 0o755))
		_, err := subprocess.Mke2fs.Run(t.Context(),
			subprocess.Call{Dir: dir, Args: []string{"-t", "ext4", "-d", root, "raw", "4M"}})
		it.Check(t, err)
		toQcow2 := subprocess.Call{Dir: dir, Args: []string{"convert", "-f", "raw", "-O", "qcow2", "raw", "disk"}}
		_, err = subprocess.QemuImg.Run(t.Context(), toQcow2)
		it.Check(t, err)
		disk, err := os.ReadFile(filepath.Join(dir, "disk"))
		it.Check(t, err)
		img := it.Image(t, v1.Config{}, it.Tar(t, it.File(vmimage.DiskPath, string(disk))))
		_, err = newStore(t).Ensure(t.Context(), "oci:"+it.Layout(t, img), builder.Options{Size: small})
		return err
	}
	it.WantError(t, ensureDisk("neonvm/bin/init"), "made by NeonVM's builder", "vm-builder --src")
	it.Check(t, ensureDisk("sbin/init"))
}
