package translate

import (
	"cmp"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// disks has those of the spec in their order, and then that for the certificate.
func disks(s *v1.VirtualMachineSpec) (all []runnerapi.Disk) {
	for _, d := range s.Disks {
		disk := runnerapi.Disk{
			Name: d.Name, Kind: runnerapi.Files, MountPath: d.MountPath, ReadOnly: d.ReadOnly != nil && *d.ReadOnly,
			Watch: d.Watch != nil && *d.Watch,
		}
		switch {
		case d.EmptyDisk != nil:
			disk.Kind, disk.Size = runnerapi.EmptyDisk, units.Bytes(d.EmptyDisk.Size.Value())
			disk.Discard, disk.Quotas = d.EmptyDisk.Discard, d.EmptyDisk.EnableQuotas
		case d.Tmpfs != nil:
			disk.Kind, disk.Size = runnerapi.Tmpfs, units.Bytes(d.Tmpfs.Size.Value())
		case d.PersistentVolumeClaim != nil:
			disk.Kind, disk.ReadOnly = runnerapi.Volume, disk.ReadOnly || d.PersistentVolumeClaim.ReadOnly
		}
		all = append(all, disk)
	}
	if s.TLS != nil {
		all = append(all,
			runnerapi.Disk{Name: runnerapi.TLSDisk, Kind: runnerapi.Files, MountPath: s.TLS.MountPath, Watch: true})
	}
	return all
}

// probe has the defaults of a container's.
func probe(g *v1.Guest) *runnerapi.Probe {
	from := g.ReadinessProbe
	if from == nil {
		return nil
	}
	seconds := func(n int32) units.Millis { return units.ToMillis(time.Duration(n) * time.Second) }
	p := &runnerapi.Probe{
		InitialDelay: seconds(from.InitialDelaySeconds), Period: seconds(cmp.Or(from.PeriodSeconds, 10)),
		Timeout:          seconds(cmp.Or(from.TimeoutSeconds, 1)),
		SuccessThreshold: int(cmp.Or(from.SuccessThreshold, 1)), FailureThreshold: int(cmp.Or(from.FailureThreshold, 3)),
	}
	switch get := from.HTTPGet; {
	case from.Exec != nil:
		p.Command = from.Exec.Command
	case from.TCPSocket != nil:
		p.Port = uint16(g.PortNumber(from.TCPSocket.Port))
	case get != nil:
		headers := http.Header{}
		for _, h := range get.HTTPHeaders {
			headers.Add(h.Name, h.Value)
		}
		p.Port, p.HTTP = uint16(g.PortNumber(get.Port)), &runnerapi.HTTPProbe{
			Path: get.Path, TLS: get.Scheme == corev1.URISchemeHTTPS, Headers: headers,
		}
	}
	return p
}
