package vm_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestDoctorSaysReadyOnlyIfNothingIsBroken(t *testing.T) {
	h := vmtest.New(t)
	if out := h.Do("doctor"); !strings.HasSuffix(out, "Ready: this host can run VMs.") {
		t.Errorf("a host that runs VMs is not ready:\n%s", out)
	}
	h.Check(os.WriteFile(h.Home+"/file", nil, 0o600))
	within := func(script string) []string {
		return []string{"unshare", "--user", "--map-root-user", "--mount", "sh", "-ec", script + `; exec "$@"`, "sh"}
	}
	for check, wrapper := range map[string][]string{
		"qemu":       {"env", "BELLOWS_QEMU=false"},
		"disk-tools": within("mount --bind /dev/null $(command -v qemu-img)"),
		"tun":        within("mount -t tmpfs tmpfs /dev/net"),
		"namespaces": within("echo 0 >/proc/sys/user/max_net_namespaces"),
		"kernel":     {"env", "BELLOWS_KERNEL=/absent"},
		"home":       {"env", "BELLOWS_HOME=" + h.Home + "/file"},
		"programs":   within("mount -t tmpfs tmpfs /mnt; cp $1 /mnt; set /mnt/bellows doctor"),
	} {
		h.Wrapper = wrapper
		got := h.Try("", "doctor")
		h.WantFailure(got, 1, "these checks: ", check)
		if !regexp.MustCompile(`failed +`+check+` .*\n +Fix: `).MatchString(got.Stdout) ||
			strings.Contains(got.Stdout, "Ready") {
			t.Errorf("with %s broken, it says:\n%s", check, got.Stdout)
		}
	}
	h.Wrapper = nil
}
