package vm_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const diagnosed = `
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  restartPolicy: Always
  guest:
    memorySlotSize: 128Mi
    rootDisk: {image: busybox}
    args: [sh, -c, "trap exit TERM; test -e /data/broken && exit 3; echo one; echo two; sleep 9999 & wait"]
    readinessProbe:
      {exec: {command: [test, "!", -e, /data/big]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}
  disks:
    - {name: data, mountPath: /data, persistentVolumeClaim: {claimName: pgdata}}
    - {name: scratch, mountPath: /scratch, emptyDisk: {size: 16Mi}}
    - {name: memory, mountPath: /memory, tmpfs: {size: 8Mi}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: pgdata}, spec: {resources: {requests: {storage: 16Mi}}}}
`

func wantMatch(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("%s does not match:\n%s", pattern, text)
	}
}

func awaitCondition(h *vmtest.Host, kind, reason string) (message string) {
	h.T.Helper()
	h.Await(kind+" with the reason "+reason, func() bool {
		c := vmtest.Condition(h.VM("vm"), kind)
		message = c.Message
		return c.Reason == reason
	})
	return message
}

func TestAVMIsDiagnosedAndRepaired(t *testing.T) {
	h := vmtest.New(t)
	h.Image(vmtest.Busybox)
	h.DoManifest(diagnosed, "run", "--detach")
	wantMatch(t, h.Do("get", "vm"), `Used at /: +\d+Mi of [\d.]+[MG]i \(\d%\)\nUsed at /data: +0Mi of 1\dMi.*\n`+
		`Used at /scratch: .*\nUsed at /memory: +0Mi of 8Mi \(0%\)`)
	awaitCondition(h, v1.ConditionAvailable, v1.ReasonRunning)

	h.Sh("vm", "! cat /dev/zero >/data/big")
	const advice = "disk data at /data is full: delete files, or grow it with bellows volume grow pgdata --size SIZE"
	vmtest.Equal(t, "the condition", awaitCondition(h, v1.ConditionDiskFull, "NoSpace"), advice)
	wantMatch(t, awaitCondition(h, v1.ConditionAvailable, v1.ReasonNotReady), "probe.*; "+advice)
	wantMatch(t, h.Do("ls"), `vm +DiskFull`)
	wantMatch(t, h.Do("top"), `Mi +(100|9\d)% `)
	wantMatch(t, h.Do("metrics", "vm"), `bellows_guest_disk_used_bytes{disk="data"} \S+e\+0[67]\n`)
	h.Sh("vm", "rm /data/big; sync; cd /scratch; seq 2000 | xargs touch 2>/dev/null; true")
	h.Await("only the other disk to be full", func() bool {
		return strings.HasPrefix(vmtest.Condition(h.VM("vm"), v1.ConditionDiskFull).Message,
			"disk scratch at /scratch is full (it has no inodes left)")
	})

	h.Try("", "exec", "vm", "--", "sh", "-c", "echo c >/proc/sysrq-trigger")
	h.Await("the restart", func() bool {
		s := h.VM("vm").Status
		return s.RestartCount == 1 && s.Reason() == v1.ReasonRunning
	})
	vm := h.VM("vm")
	vmtest.Equal(t, "the conditions", len(vm.Status.Conditions), 1)
	wantMatch(t, vm.Status.LastRestartCause, "sysrq triggered crash.*bellows logs vm --panic")
	const trace = `(?s)sysrq triggered crash.*Call Trace:.*</TASK>`
	wantMatch(t, h.Do("logs", "vm", "--panic"), trace)
	wantMatch(t, string(vmtest.Must(os.ReadFile(filepath.Join(h.Home, "vms/vm/bellows.log")))(t)), trace)

	h.Await("the second run's output", func() bool { return h.Do("logs", "vm") == "one\ntwo\none\ntwo" })
	vmtest.Equal(t, "the tail", h.Do("logs", "vm", "--tail", "3"), "two\none\ntwo")
	secondRun, _, _ := strings.Cut(h.Do("logs", "vm", "--tail", "2", "--timestamps"), " one\n")
	vmtest.Equal(t, "the log since "+secondRun, h.Do("logs", "vm", "--since", secondRun), "one\ntwo")
	wantMatch(t, h.Do("events", "vm"), `(?s)Created .*Started .*Ready .*DiskFull +disk data.*DiskFull +disk scratch.*`+
		`Warning +Restarted +the guest's kernel panicked.*Started .*Ready `)

	h.Sh("vm", "touch /data/broken")
	h.Do("stop", "vm")
	state := func() string {
		return h.Do("get", "vm", "-o", "json") + h.Do("logs", "vm", "-t") + h.Do("events", "vm")
	}
	before, file := state(), filepath.Join(t.TempDir(), "fix")
	h.Check(os.WriteFile(file, []byte("mended"), 0o644))
	h.Do("cp", file, "vm:/data/")
	vmtest.Equal(t, "the VM after cp", state(), before)
	wantNoProcess(h)

	h.Do("start", "vm", "--repair")
	wantMatch(t, h.Do("ls"), `vm +Repairing`)
	vmtest.Equal(t, "the file", h.Sh("vm", "rm /data/broken; cat /data/fix"), "mended")
	h.WantFailure(h.Try("", "restart", "vm", "--disk-size", "lots"), 2, "lots")
	vmtest.Equal(t, "the VM after a bad flag", h.VM("vm").Status.Reason(), v1.ReasonRepairing)
	wantMatch(t, h.Do("logs", "vm", "--panic"), trace)
}
