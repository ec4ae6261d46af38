//go:build long

package vm_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/fixture"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestRealInitsRunAndStopInOrder(t *testing.T) {
	for _, kernel := range []string{"debian", "tuned"} {
		t.Run(kernel, func(t *testing.T) {
			h := vmtest.New(t, "BELLOWS_KERNEL="+kernel)
			h.Check(h.BuildImage(h.Ctx, vmtest.Must(fixture.InitsImage(h.Ctx))(t), "inits"))

			h.Do("run", "inits", "-d", "--name", "vm")
			awaitSystemd := func() {
				h.Await("systemd", func() bool {
					return strings.TrimSpace(h.Try("", "exec", "vm", "--", "systemctl", "is-active",
						"multi-user.target").Stdout) == "active"
				})
			}
			awaitSystemd()
			h.Sh("vm", `printf '[Service]\nExecStart=sleep 9999\nExecStop=touch /stopped\n' \
				>/etc/systemd/system/app.service && systemctl start app`)
			h.Do("stop", "vm")
			h.Do("start", "vm")
			awaitSystemd()
			h.Sh("vm", "test -e /stopped")
			h.Try("", "exec", "vm", "--", "systemctl", "poweroff")
			h.Await("the VM to end", func() bool {
				return vmtest.Condition(h.VM("vm"), v1.ConditionAvailable).Reason == "GuestHalted"
			})

			const service = `trap "echo stopped in order; exit 0" TERM; echo ready; sleep 9999 & wait`
			const s6 = `mkdir -p /s/app /s/.s6-svscan && printf '#!/bin/sh\n%s\n' "$0" >/s/app/run &&
				chmod +x /s/app/run && [ $$ = 1 ] && exec s6-svscan /s`
			for name, command := range map[string][]string{
				"tini": {"tini", "--", "sh", "-c", service}, "s6": {"sh", "-c", s6, service},
			} {
				h.Do(append([]string{"run", "inits", "-d", "--name", name, "--"}, command...)...)
				h.AwaitLog(name, "ready")
				h.Do("stop", name)
				vmtest.Equal(t, name+"'s output", h.Do("logs", name), "ready\nstopped in order")
			}
		})
	}
}
