package v1_test

import "testing"

func TestOverridesOfTheImageAndSubPathsAreChecked(t *testing.T) {
	const disk = "disks: [{name: d, mountPath: /d, "
	for change, want := range map[string][]string{
		"guest: {user: 'app:7', workingDir: /w, stopSignal: SIGRTMIN+3}": nil,
		"guest: {user: 'a b', workingDir: w, stopSignal: SIGTREM}": {
			"spec.guest.workingDir", "spec.guest.user", "spec.guest.stopSignal"},
		disk + "subPath: a/b, configMap: {name: c}}]":            nil,
		disk + "subPath: ../a, configMap: {name: c}}]":           {"spec.disks[0].subPath"},
		disk + "subPath: a, watch: true, configMap: {name: c}}]": {"spec.disks[0].subPath"},
		disk + "subPath: a, tmpfs: {size: 1Mi}}]":                {"spec.disks[0].subPath"},
	} {
		wantFields(t, vmWith(t, change).Validate(), want...)
	}
}
