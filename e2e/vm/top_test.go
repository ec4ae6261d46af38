package vm_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/host"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestTopInATerminalAndInAPipe(t *testing.T) {
	h := vmtest.New(t, "NO_COLOR=")
	open := func(env ...string) *host.Terminal {
		cmd := h.Command(h.Ctx, "bellows", "top")
		cmd.Env = append(cmd.Env, env...)
		window := vmtest.Must(host.OpenTerminal(cmd, 80, 24))(t)
		t.Cleanup(func() { h.Check(window.Close()) })
		return window
	}
	window := open()
	shows := func(pattern string) {
		t.Helper()
		var text string
		defer func() {
			if t.Failed() {
				t.Log(text)
			}
		}()
		h.Await(pattern, func() bool {
			text = vmtest.Must(window.Text())(t)
			return regexp.MustCompile(pattern).MatchString(text)
		})
	}
	shows("There are no VMs")
	h.Do("run", h.Image(vmtest.Busybox), "--name", "busy", "-d", "--cpus", "0.25:1", "--memory", "256Mi:1Gi", "--",
		"sh", "-c", "while :; do :; done")
	runIdle(h, "--name", "calm", "--memory", "256Mi")
	h.Do("suspend", "calm")
	h.Do("autoscale", "busy")
	shows(`> busy +Running +(0\.[1-9]|1\.0)\d/[\d.]+ +[▁-█]+ +\d+Mi/\d+Mi` +
		`(?s:.*)calm +Sleeping(?s:.*)██(?s:.*)Latest decision: CPUs`)
	if styled := vmtest.Must(window.Styled())(t); !strings.Contains(styled, "\x1b[32m") {
		t.Errorf("there is no colour: %q", styled)
	}

	migration := h.Begin("", "migrate", "busy", "--max-bandwidth", "1Mi")
	shows(`\d+%  busy is migrating: copying`)
	h.Check(migration.Process.Signal(os.Interrupt))
	migration.Wait()
	h.Check(window.Resize(160, 40))
	shows(`LATEST\n> busy.*CPUs \S+ -> `)
	h.Check(window.Press("Down"))
	shows(`> calm(?s:.*)── calm`)
	h.Check(window.Press("q"))
	shows(`(?m)^exit 0`)

	window = open("NO_COLOR=yes")
	shows(`CPUs \d`)
	if styled := vmtest.Must(window.Styled())(t); regexp.MustCompile(`\x1b\[[0-9;]*3[0-8]m`).MatchString(styled) {
		t.Errorf("there is colour: %q", styled)
	}

	table := regexp.MustCompile(
		`^NAME +STATUS +CPU-USED +CPUS +MEMORY-USED +MEMORY +DISK-USED +LATEST\n` +
			`busy +\w+ +[01]\.\d\d +[\d.]+ +\d+Mi +\d+Mi +\d+% +CPUs[ -~]*\ncalm +Sleeping +- +0 +- +0Mi +\d+% +-$`)
	h.Await("the plain table", func() bool { return table.MatchString(h.Do("top")) })
	vmtest.Equal(t, "the VM that was watched asleep", h.VM("calm").Status.Phase, v1.Sleeping)
}
