package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// runServer runs a VM that answers on port 7, and on port 8 over IPv4 only, with each client's address.
func runServer(h *vmtest.Host, name string, flags ...string) {
	h.T.Helper()
	const script = `until [ -x /tmp/guestload ]; do usleep 50000; done
		/tmp/guestload serve 7 & /tmp/guestload serve 4:8 & trap exit TERM; wait`
	h.Do(append(append([]string{"run", h.Image(vmtest.Busybox), "-d", "--name", name, "--memory", "256Mi"}, flags...),
		"--", "sh", "-c", script)...)
	h.CopyGuestLoad(name)
	h.AwaitLog(name, "serving 7")
	h.AwaitLog(name, "serving 8")
}

func suspend(h *vmtest.Host, name string) {
	h.T.Helper()
	h.Do("suspend", name)
	vmtest.Equal(h.T, "phase", h.VM(name).Status.Phase, v1.Sleeping)
}

func TestTheGuestSeesItsClientsAddresses(t *testing.T) {
	h := vmtest.New(t)
	here, there := h.LAN()
	h.WantFailure(h.Try("", "run", h.Image(vmtest.Busybox), "-d", "-p", "10.99.0.9:7:7"), 1, "does not have that address")
	runServer(h, "vm", "-p", "0.0.0.0:7007:7", "-p", "[::]:7007:7", "-p", "0.0.0.0:7007:7/udp", "-p", "[::]:7007:7/udp",
		"-p", "[::]:7008:8", "-p", "7009:8")
	if ls := h.Do("ls"); !strings.Contains(ls, "0.0.0.0:7007->7/tcp,[::]:7007->7/tcp") {
		t.Errorf("ls lacks the ports:\n%s", ls)
	}
	here.Sh("ip address add 10.99.0.3/24 dev lan; ip address add fd99::3/64 dev lan nodad")
	v4, v6 := there.Dial("tcp://10.99.0.1:7007"), there.Dial("tcp://[fd99::1]:7007")
	clients := map[*vmtest.Conn]string{
		v4: there.IPv4, v6: there.IPv6,
		// The reply must come from the address that was asked, of several.
		there.Dial("udp://10.99.0.3:7007"): there.IPv4, there.Dial("udp://[fd99::3]:7007"): there.IPv6,
		there.Dial("udp://[fd99::1]:7007"): there.IPv6,
		there.Dial("tcp://[fd99::1]:7008"): "192.0.2.6", here.Dial("tcp://127.0.0.1:7009"): "192.0.2.1",
		here.Dial("tcp://[::1]:7007"): "192.0.2.1",
	}
	// This is more than one frame holds.
	long := strings.Repeat("x", 4000)
	for c, address := range clients {
		vmtest.Equal(t, "the answer", c.Ask(long), address+" "+long)
	}
	vmtest.Equal(t, "the answer from a loopback port", there.Dial("tcp://10.99.0.1:7009").Ask("hello"), "")

	h.Do("migrate", "vm")
	suspend(h, "vm")
	vmtest.Equal(t, "the answer that wakes it", v6.Ask("hello"), there.IPv6+" hello")
	vmtest.Equal(t, "the answer after that", v4.Ask("hello"), there.IPv4+" hello")
}

func TestVMsOnAPrivateNetworkReachEachOtherByName(t *testing.T) {
	h := vmtest.New(t)
	here, _ := h.LAN()
	runServer(h, "db", "--network", "back")
	runServer(h, "app", "--network", "front", "--network", "back", "-p", "7007:7")
	db, app := h.VM("db").Status.ExtraNetIP, h.VM("app").Status.ExtraNetIP
	open := h.DialFrom("app", "tcp://DB:7")
	vmtest.Equal(t, "the answer", open.Ask("hello"), app+" hello")
	vmtest.Equal(t, "the answer over UDP", h.DialFrom("db", "udp://app:7").Ask("hello"), db+" hello")
	vmtest.Equal(t, "the answer on the host", here.Dial("tcp://127.0.0.1:7007").Ask("hello"), "192.0.2.1 hello")
	h.Do("migrate", "db")
	suspend(h, "db")
	vmtest.Equal(t, "the answer that wakes it", open.Ask("again"), app+" again")
	open.Close()

	// On another network, the VM has neither its name nor its address.
	h.Do("stop", "db")
	h.DoManifest(strings.Replace(h.Do("get", "db", "-o", "yaml"), "- name: back", "- {name: other, aliases: [x]}", 1),
		"update", "db")
	h.Do("start", "db")
	vmtest.Equal(t, "the address after a start", h.VM("db").Status.ExtraNetIP, db)
	reach := func(from, to string) string {
		return h.Sh(from, fmt.Sprintf("ping -c1 -W2 %s 2>&1 | grep -o 'bad address\\|. packets received'", to))
	}
	vmtest.Equal(t, "by name", reach("app", "db"), "bad address")
	vmtest.Equal(t, "by address", reach("app", db), "0 packets received")
	vmtest.Equal(t, "the other way", reach("db", app), "0 packets received")
	vmtest.Equal(t, "by its alias", reach("db", "x"), "1 packets received")
}
