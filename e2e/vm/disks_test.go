package vm_test

import (
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const everyDisk = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  guest:
    memorySlotSize: 256Mi
    rootDisk: {image: busybox}
    args: [sleep, "9999"]
    settings: {swap: 128Mi}
  disks:
    - {name: nested, mountPath: "/data/a b,c=$(d)", tmpfs: {size: 200Mi}}
    - {name: data, mountPath: /data, persistentVolumeClaim: {claimName: data}}
    - {name: scratch, mountPath: /scratch, emptyDisk: {size: 20Gi, discard: true, enableQuotas: true}}
    - {name: sealed, mountPath: /sealed, readOnly: true, emptyDisk: {size: 16Mi}}
    - name: config
      mountPath: /config
      owner: 4321
      configMap: {name: config, items: [{key: text, path: deep/é.conf, mode: 0640}]}
    - {name: secret, mountPath: /config/secret, watch: true, secret: {secretName: secret, defaultMode: 0400}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {text: "$(a) \\ \r\n", unused: x}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {resources: {requests: {storage: 64Mi}}}}
`

// secretOf has the value under two keys, which must never be seen to differ.
func secretOf(value string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Secret, metadata: {name: secret}, data: {a: %[1]s, b: %[1]s}}\n",
		base64.StdEncoding.EncodeToString([]byte(value)))
}

func TestEveryKindOfDiskMigrates(t *testing.T) {
	vmtest.OnEachQEMU(t, func(h *vmtest.Host) {
		t := h.T
		const first, second = "first\x00\xff-password", "second-password"
		h.Image(vmtest.Busybox)
		h.DoManifest(everyDisk+secretOf(first), "run", "--detach")
		vmtest.Equal(t, "the secret", h.Sh("vm", "cat /config/secret/a"), first)
		vmtest.Equal(t, "the config", h.Sh("vm", "ls /config; stat -Lc %a:%u /config/deep/* /config/secret/b; "+
			"cat /config/deep/é.conf"), "deep\nsecret\n640:4321\n400:0\n$(a) \\ \r")
		vmtest.Equal(t, "what is writable",
			h.Sh("vm", "for d in sealed config config/secret scratch; do touch /$d/x 2>/dev/null && echo $d; done"), "scratch")

		const checksums = "sync; echo 3 >/proc/sys/vm/drop_caches; " +
			"md5sum /scratch/f /data/f /data/a*/f /config/deep/* /config/secret/a"
		// The tmpfs is pushed out to swap, so reading it after a migration reads the swap disk.
		const swapOut = "echo 64M swappiness=200 >/sys/fs/cgroup/workload/memory.reclaim; " +
			"awk 'NR > 1 { print ($4 > 3000) }' /proc/swaps"
		written := h.Sh("vm",
			"set -e; for d in /scratch /data /data/a*; do dd if=/dev/urandom of=\"$d/f\" bs=1M count=4; done; "+checksums)
		for range 2 {
			vmtest.Equal(t, "swap is in use", h.Sh("vm", swapOut), "1")
			h.Do("migrate", "vm")
			vmtest.Equal(t, "checksums", h.Sh("vm", checksums), written)
		}
		h.Await("the guest's clock to be right", func() bool {
			before := time.Now().Unix()
			guest := vmtest.Must(strconv.ParseInt(h.Sh("vm", "date +%s"), 10, 64))(t)
			return before <= guest && guest <= time.Now().Unix()
		})

		h.DoManifest(secretOf(second), "update", "vm")
		h.Await("the new secret", func() bool { return h.Sh("vm", "cd /config/secret/..data && cmp a b && cat a") == second })
		h.Do("volume", "grow", "data", "--size", "1Gi")
		h.Await("the volume to grow", func() bool {
			return h.Sh("vm", "df -m /data | awk 'NR > 1 { print ($2 > 900) }'") == "1"
		})
		vmtest.Equal(t, "conditions", len(h.VM("vm").Status.Conditions), 1)
		wantSparseAndSecretless(h, second)
	}, vmtest.DebianKernel)
}

func wantSparseAndSecretless(h *vmtest.Host, secret string) {
	h.T.Helper()
	// Whatever of the agent's can be swapped out now is.
	h.Sh("vm", "cd /sys/fs/cgroup; echo 0 >agent/memory.min; echo 64M swappiness=200 >memory.reclaim; sync")
	// The guest's own /proc is beneath the workload's.
	const agent = `unshare -m sh -c 'umount -l /proc; cat /proc/1/status' | awk '/^(Name|VmSwap)/ { print $2 }' | xargs`
	vmtest.Equal(h.T, "the agent's memory in swap", h.Sh("vm", agent), "init 0")
	dir := filepath.Join(h.Home, "vms", "vm")
	var mib int
	if _, err := fmt.Sscan(string(vmtest.Must(exec.Command("du", "-sm", dir).Output())(h.T)), &mib); err != nil ||
		mib > 100 {
		h.T.Errorf("a VM with an empty disk of 20Gi takes %dMi: %v", mib, err)
	}
	out, _ := exec.Command("grep", "-rlF", "--exclude=disk[0-9]*", "--exclude-dir=files", "--devices=skip", secret,
		dir).Output()
	vmtest.Equal(h.T, "other files with the secret", string(out), "")
	secrets := filepath.Join(dir, "files", "secret")
	vmtest.Must(os.Stat(secrets))(h.T)
	h.Do("rm", "--force", "vm")
	if _, err := os.Stat(secrets); err == nil {
		h.T.Error("the secrets have outlived the VM")
	}
}

func TestCommandsForSwapAndQuotas(t *testing.T) {
	h := vmtest.New(t, vmtest.DebianKernel)
	h.Image(vmtest.Busybox)
	h.WantFailure(h.Try(everyDisk, "run", "-d", "-f", "-"), 1, "disk secret needs Secret/secret")
	h.DoManifest(everyDisk+secretOf("x"), "run", "--detach")
	try := func(args ...string) vmtest.Outcome {
		return h.Try("", append([]string{"exec", "vm", "--"}, args...)...)
	}

	h.WantFailure(try("/neonvm/bin/resize-swap", "999999999"), 1, "the size of its disk, 128Mi")
	vmtest.Equal(t, "swap",
		h.Sh("vm", "/neonvm/bin/resize-swap --once 33558528 && awk '/SwapTotal/ { print $2 }' /proc/meminfo"), "32768")
	h.WantFailure(try("/neonvm/bin/resize-swap", "0"), 1, "fixed with --once")

	h.WantFailure(try("/neonvm/bin/set-disk-quota", "1024", "/data"), 1, "enableQuotas")
	h.Sh("vm", "mkdir -m 777 /scratch/app && /neonvm/bin/set-disk-quota 1024 /scratch")
	h.WantFailure(h.Try("", "exec", "vm", "-u", "app", "--", "cp", "/bin/busybox", "/scratch/app"), 1, "quota exceeded")
}

func TestVolumeOutlivesItsVM(t *testing.T) {
	h := vmtest.New(t)
	runIdle(h, "--name", "first", "--memory", "256Mi", "-v", "data:/data")
	vmtest.Equal(t, "a new volume", h.Sh("first", "ls -A /data; cat /sys/block/vdb/queue/write_cache"), "write back")
	h.Sh("first", "echo flushed | dd of=/data/a conv=fsync 2>/dev/null")
	h.WantFailure(h.Try("", "run", "busybox", "-d", "-v", "data:/data"), 1, `volume "data" is in use`)
	h.WantFailure(h.Try("", "volume", "rm", "data"), 1, "a disk of first")

	// The target has the volume open, and the source must get it back.
	reached, release := h.HoldAt("target-loaded")
	migration := h.Begin("", "migrate", "first")
	reached()
	h.Kill(h.Runner("first", 2))
	release()
	vmtest.Equal(t, "the migration's exit code", migration.Wait().Code, 1)
	h.Sh("first", "echo rolled back | dd of=/data/b conv=fsync 2>/dev/null")

	h.Kill(h.QEMU("first", 1))
	h.Await("the VM to end", func() bool { return h.VM("first").Status.Phase == v1.Failed })
	h.Do("rm", "first")
	out := h.Do("run", "busybox", "--rm", "--memory", "256Mi", "-v", "data:/data", "--", "sh", "-c",
		"echo unflushed >/data/c; cat /data/a /data/b")
	vmtest.Equal(t, "what was flushed", out, "flushed\nrolled back")
	// A read-only disk mounts only if the last shutdown left it clean.
	vmtest.Equal(t, "read-only", h.Do("run", "busybox", "--rm", "--memory", "256Mi", "-v", "data:/v:ro", "--", "sh",
		"-c", "touch /v/d 2>/dev/null || cat /v/c"), "unflushed")
	if listed := h.Do("volume", "ls"); !strings.Contains(listed, "data   10Gi") {
		t.Errorf("volume ls printed %s", listed)
	}
	h.Do("volume", "rm", "data")
	vmtest.Equal(t, "volumes", len(vmtest.Must(os.ReadDir(h.Home+"/volumes"))(t)), 0)
}
