package project

import (
	"fmt"
	"slices"

	"github.com/bellows-vm/bellows/cli/internal/format"
	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// CheckHasVMs also warns of what one host skips in a manifest.
func CheckHasVMs(path string, file *manifest.File, notes format.Notes) error {
	for _, m := range file.Migrations {
		notes.Warnf("%s/%s is skipped: use bellows migrate", m.Kind, m.Name)
	}
	for _, s := range file.Snapshots {
		notes.Warnf("%s/%s is skipped: use bellows snapshot create", s.Kind, s.Name)
	}
	for _, p := range file.Policies {
		notes.Warnf("%s/%s has no effect: one host has no controller; use --autoscale or spec.autoscaling", p.Kind, p.Name)
	}
	for _, other := range file.Skipped {
		notes.Warn(other + " is skipped")
	}
	for _, vm := range file.VMs {
		WarnOfPodFields(vm, notes)
	}
	if len(file.VMs) == 0 {
		return fmt.Errorf("%s contains no %s of %s", path, v1.KindVirtualMachine, v1.GroupVersion)
	}
	return nil
}

// WarnOfPodFields names the fields of a VM that one host ignores.
func WarnOfPodFields(vm *v1.VirtualMachine, notes format.Notes) {
	for _, name := range podFields(&vm.Spec) {
		notes.Warnf("%s/%s: spec.%s has no effect: on one host there is no pod", vm.Kind, vm.Name, name)
	}
	// Any other Service asks for no more than the published ports give.
	if vm.Spec.Service.External() {
		notes.Warnf("%s/%s: spec.service has no effect: on one host, use spec.network.publish", vm.Kind, vm.Name)
	}
}

// podFields names the fields that are set and mean something only in a cluster.
func podFields(s *v1.VirtualMachineSpec) (names []string) {
	for name, set := range map[string]bool{
		"nodeSelector": len(s.NodeSelector) > 0, "affinity": s.Affinity != nil, "tolerations": len(s.Tolerations) > 0,
		"schedulerName": s.SchedulerName != "", "serviceAccountName": s.ServiceAccountName != "",
		"imagePullSecrets": len(s.ImagePullSecrets) > 0,
		"podResources":     s.PodResources.Size() > 0, "service_links": s.ServiceLinks != nil,
		"extraInitContainers": len(s.ExtraInitContainers) > 0,
		"runnerImage":         s.RunnerImage != nil, "overcommit": s.Overcommit != nil, "runnerPort": s.RunnerPort != 0,
		"evictionStrategy": s.EvictionStrategy != "", "serviceClass": s.ServiceClass != "",
		"priorityClassName": s.PriorityClassName != "",
	} {
		if set {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
