package v1

import "k8s.io/apimachinery/pkg/util/validation/field"

// Warnings names the fields of a VM that are accepted and have no effect, each with the reason.
func (vm *VirtualMachine) Warnings() []string {
	var warnings []string
	warn := func(set bool, path, why string) {
		if set {
			warnings = append(warnings, path+" has no effect: "+why)
		}
	}
	s := &vm.Spec
	warn(len(s.Guest.RootDisk.Execute) > 0, "spec.guest.rootDisk.execute", "use spec.guest.command")
	warn(s.QMP != 0, "spec.qmp", "Bellows opens no QMP port")
	warn(s.QMPManual != 0, "spec.qmpManual", "Bellows opens no QMP port")
	warn(s.ExtraNetwork != nil && s.ExtraNetwork.MultusNetwork != "", "spec.extraNetwork.multusNetwork", "Bellows brings its own overlay")
	warn(s.EnableSSH != nil && *s.EnableSSH, "spec.enableSSH", "this release has no SSH server; use bellows exec")
	warn(s.EnableNetworkMonitoring != nil && *s.EnableNetworkMonitoring, "spec.enableNetworkMonitoring", "this release has no metrics")
	return append(warnings, vm.autoscalingWarnings()...)
}

// Unsupported names the fields of a valid VM that this release cannot honour, and without
// which the VM would not be the one that was asked for.
func (vm *VirtualMachine) Unsupported() field.ErrorList {
	var errs field.ErrorList
	refuse := func(set bool, why string, path ...string) {
		if set {
			errs = append(errs, field.Forbidden(field.NewPath("spec", path...), "this release "+why))
		}
	}
	s := &vm.Spec
	refuse(len(s.Disks) > 0, "has only the root disk", "disks")
	refuse(s.Guest.Settings != nil && s.Guest.Settings.Swap != nil, "has no swap disk", "guest", "settings", "swap")
	refuse(s.Guest.KernelImage != nil, "boots only its own kernels", "guest", "kernelImage")
	refuse(s.TLS != nil, "issues no certificates to guests", "tls")
	refuse(s.InitScript != "", "runs no script in the runner", "initScript")
	refuse(s.TargetArchitecture == ARM64, "runs only amd64 guests", "targetArchitecture")
	return errs
}
