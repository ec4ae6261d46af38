package vm_test

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

func TestAnAllocationWaitsForMemoryUnpluggedByASuspend(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Busybox), "-d", "--memory", "128Mi:512Mi:512Mi", "-p", "0:7", "--", "nc",
		"-ll", "-p", "7", "-e", "sh")
	h.Await("the server", func() bool { return strings.Contains(h.Sh("busybox", "netstat -ltn"), ":7 ") })
	h.Do("suspend", "busybox")
	reached, release := h.HoldAt("woken")
	conn := vmtest.Must(net.Dial("tcp4", fmt.Sprint("127.0.0.1:", vmtest.Must(h.Port(h.Ctx, "busybox", 7))(t))))(t)
	defer conn.Close()
	vmtest.Must(fmt.Fprintln(conn,
		"echo began; dd if=/dev/zero of=/dev/null iflag=fullblock bs=200M count=1 2>/dev/null; echo $?"))(t)
	answers := bufio.NewReader(conn)
	vmtest.Must(answers.ReadString('\n'))(t)

	// This is the guest's chance to kill it.
	h.Check(conn.SetReadDeadline(time.Now().Add(3 * time.Second)))
	early, _ := answers.ReadString('\n')
	reached()
	release()
	if early != "" {
		t.Fatalf("without the memory, it ended with %s", early)
	}
	h.Check(conn.SetReadDeadline(time.Now().Add(vmtest.AwaitTimeout)))
	vmtest.Equal(t, "its exit code", vmtest.Must(answers.ReadString('\n'))(t), "0\n")
}
