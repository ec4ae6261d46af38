package vm_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// slowServer answers a line that starts with a number after so many seconds. It uses no CPU meanwhile.
const slowServer = `echo 'while read n rest; do echo "asked $n $rest" >>/asked; sleep $n
	echo "slept $n"; done' >/serve;
	nc -ll -p 7 -e sh /serve & sleep 9999`

// slowClient is a connection to slowServer.
type slowClient struct {
	*net.TCPConn
	h       *vmtest.Host
	answers *bufio.Reader
}

func dialSlowServer(h *vmtest.Host) slowClient {
	address := fmt.Sprint("127.0.0.1:", vmtest.Must(h.Port(h.Ctx, "busybox", 7))(h.T))
	conn := vmtest.Must(net.Dial("tcp4", address))(h.T).(*net.TCPConn)
	h.T.Cleanup(func() { conn.Close() })
	return slowClient{conn, h, bufio.NewReader(conn)}
}

func (c slowClient) send(text string) { vmtest.Must(c.Write([]byte(text)))(c.h.T) }

// sendAndAwaitReceipt returns once the server has the line.
func (c slowClient) sendAndAwaitReceipt(line string) {
	c.send(line + "\n")
	c.h.Await("the server to have "+line, func() bool { return strings.Contains(c.h.Sh("busybox", "cat /asked"), line) })
}

func (c slowClient) wantAnswer(what string) {
	c.h.T.Helper()
	c.h.Check(c.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err := c.answers.ReadString('\n')
	if err != nil {
		c.h.T.Fatalf("%s has no answer, and the VM is %s: %v", what, c.h.VM("busybox").Status.Phase, err)
	}
}

func startSlowServer(t *testing.T) (*vmtest.Host, slowClient) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Busybox), "-d", "--memory", "128Mi", "-p", "0:7", "--", "sh", "-c", slowServer)
	h.Await("the server", func() bool { return strings.Contains(h.Sh("busybox", "netstat -ltn"), ":7 ") })
	c := dialSlowServer(h)
	c.send("0\n")
	c.wantAnswer("the first request")
	return h, c
}

func TestAnIdleVMStaysAwakeForAClientThatWaits(t *testing.T) {
	h, c := startSlowServer(t)
	h.Do("suspend", "busybox", "--after-idle", "1s")
	awaitPhase(h, "busybox", v1.Sleeping)
	c.send("3\n")
	c.wantAnswer("the request that woke the VM")

	c.send("3 ")
	for range 3000 {
		c.send("x")
	}
	c.send("\n")
	h.Check(c.CloseWrite())
	c.wantAnswer("a request in many packets, from a client that has closed its half")
	awaitPhase(h, "busybox", v1.Sleeping)
}

func TestSuspendLeavesNoRequestUnanswered(t *testing.T) {
	h, c := startSlowServer(t)
	c.sendAndAwaitReceipt("5 before a migration")
	h.Do("migrate", "busybox")
	h.Do("suspend", "busybox")
	c.wantAnswer("a request from before the suspension")
	vmtest.Equal(t, "the phase once it is answered", h.VM("busybox").Status.Phase, v1.Sleeping)

	h.Do("resume", "busybox")
	suspended := make(chan struct{})
	go func() {
		defer close(suspended)
		_, err := h.Bellows(h.Ctx, "suspend", "busybox")
		if err != nil {
			t.Error(err)
		}
	}()
	defer func() { <-suspended }()
	for busy := true; busy; {
		select {
		case <-suspended:
			busy = false
		default:
		}
		c.send("0.1\n")
		c.wantAnswer("one of a series of requests")
	}
}

func TestSuspendWaitsForAStatementThatTheNetworkDoesNotShow(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Postgres), "--name", "vm", "--detach")
	h.AwaitLog("vm", "ready to accept connections")
	h.Sh("vm", `psql -Atc "drop table if exists absent; select 'answered' || pg_sleep(4)" >/tmp/output 2>&1 &`)
	output := func(text string) bool { return strings.Contains(h.Sh("vm", "cat /tmp/output"), text) }
	h.Await("the notice", func() bool { return output("skipping") })
	h.Do("suspend", "vm")
	vmtest.Equal(t, "whether it was answered before the sleep", output("answered"), true)
}
