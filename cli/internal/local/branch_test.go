package local

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/bellows-vm/bellows/cli/internal/store"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestABranchTakesNoPortOrVolumeThatExists(t *testing.T) {
	h, source := Host{Home: t.TempDir()}, &v1.VirtualMachine{}
	source.Name, source.Spec.Guest.RootDisk.Image = "db", "postgres"
	source.Spec.Network = v1.Network{
		Publish: []v1.Publication{{HostIP: "0.0.0.0", Port: 5432}}, Private: []v1.PrivateNetwork{{Name: "production"}},
	}
	source.Spec.Guest.Ports = []v1.Port{{Port: 5432}, {Port: 53, Protocol: corev1.ProtocolUDP}, {Port: 80}}
	claim := func(name string, readOnly bool) *corev1.PersistentVolumeClaimVolumeSource {
		return &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name, ReadOnly: readOnly}
	}
	source.Spec.Disks = []v1.Disk{
		{Name: "data", MountPath: "/data", PersistentVolumeClaim: claim("dev-data", false)},
		{Name: "maps", MountPath: "/maps", PersistentVolumeClaim: claim("maps", true)},
		store.ImageVolumeDisk("db", "/cache"),
	}
	source.Default()
	if err := store.VolumeOf(h.Home, "db", source.Spec.Disks[0]).Ensure(0); err != nil {
		t.Fatal(err)
	}
	record, err := h.branchRecord(source, "dev", []v1.Publication{{HostPort: new(int32(8080)), Port: 80, Protocol: "TCP"}})
	if err != nil {
		t.Fatal(err)
	}
	const want = "{[127.0.0.1:8080->80/tcp 127.0.0.1:0->5432/tcp 127.0.0.1:0->53/udp] false []}"
	if got := fmt.Sprint(record.VM.Spec.Network); got != want {
		t.Errorf("the network is %s, want %s", got, want)
	}
	for i, d := range record.VM.Spec.Disks {
		if shared := d.ClaimName("dev") == source.Spec.Disks[i].ClaimName("db"); shared == d.Writable() {
			t.Errorf("disk %s has the volume %s", d.Name, d.ClaimName("dev"))
		}
	}
	if !store.IsImageVolume(record.VM.Spec.Disks[2]) {
		t.Error("the image's VOLUME is no longer known as one")
	}
}
