package vm_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
)

// resetServer serves port 7. It tells a client the address that it comes from. Then it resets
// the connection if the client asks for that, and otherwise logs how the client ended it.
const resetServer = `use IO::Socket::INET; use Socket; $| = 1;
	$l = IO::Socket::INET->new(LocalPort => 7, Listen => 99); print "ready\n";
	while ($c = $l->accept) {
		syswrite $c, $c->peerhost . "\n"; sysread $c, $word, 99;
		if ($word eq "reset") { syswrite $c, "partial"; setsockopt $c, SOL_SOCKET, SO_LINGER, pack("ii", 1, 0) }
		else { syswrite $c, "ok\n"; print "$word: ", defined(sysread $c, $rest, 99) ? "clean" : "reset", "\n" }
		close $c
	}`

func TestClientSourceAddressesAndResets(t *testing.T) {
	h := vmtest.New(t)
	h.Do("run", h.Image(vmtest.Postgres), "--name", "vm", "-d", "--memory", "256Mi", "-p", "0:7", "--entrypoint",
		"perl", "--", "-e", resetServer)
	h.AwaitLog("vm", "ready")
	forwarded := startStreaming(h, "port-forward", "vm", ":7")(`127[\d.:]+`)
	published := fmt.Sprint("127.0.0.1:", vmtest.Must(h.Port(h.Ctx, "vm", 7))(t))
	for source, address := range map[string]string{"127.0.0.1": forwarded, "192.0.2.1": published} {
		say := func(word string) (*net.TCPConn, *bufio.Reader) {
			conn := vmtest.Must(net.Dial("tcp", address))(t)
			t.Cleanup(func() { conn.Close() })
			answers := bufio.NewReader(conn)
			vmtest.Equal(t, "the source", vmtest.Must(answers.ReadString('\n'))(t), source+"\n")
			vmtest.Must(io.WriteString(conn, word))(t)
			return conn.(*net.TCPConn), answers
		}
		_, answers := say("reset")
		got, err := io.ReadAll(answers)
		if string(got) != "partial" || !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("through %s, the guest's reset arrived as %q and %v", source, got, err)
		}
		for ending, linger := range map[string]int{"clean": -1, "reset": 0} {
			word := source + " to be " + ending
			conn, answers := say(word)
			vmtest.Must(answers.ReadString('\n'))(t)
			h.Check(errors.Join(conn.SetLinger(linger), conn.Close()))
			h.AwaitLog("vm", word+": ")
			vmtest.Equal(t, word, strings.Contains(h.Do("logs", "vm"), word+": "+ending), true)
		}
	}

	// The supervisor's network has an address that is not loopback, and no way out.
	node := h.Supervisor("vm").PID
	h.Check(inNamespace(h, node, "busybox", "ip", "link", "set", "lo", "up").Run())
	h.Wrapper = vmtest.Enter(node)
	open := startStreaming(h, "port-forward", "vm", "7007:7", "--address", "0.0.0.0")
	h.Wrapper = nil
	open("Forwarding")
	source := func(host string, as ...string) string {
		out := vmtest.Must(inNamespace(h, node, append(as, "bash", "-c", "head -n1 </dev/tcp/"+host+"/7007")...).Output())(t)
		return strings.TrimSpace(string(out))
	}
	vmtest.Equal(t, "the source of this user", source("127.0.0.1"), "127.0.0.1")
	vmtest.Equal(t, "the source of a remote client", source("198.51.100.1"), "192.0.0.2")
	if os.Geteuid() == 0 {
		vmtest.Equal(t, "the source of another user", source("127.0.0.1", "setpriv", "--reuid", "54321"), "192.0.0.2")
	}
}

func TestThousandsOfClientsBlockNoCommand(t *testing.T) {
	const clients = 3500
	h := vmtest.New(t)
	// A listener that never accepts holds as many connections as its backlog.
	const listen = `use IO::Socket::INET; $| = 1; $l = IO::Socket::INET->new(LocalPort => 7, Listen => 4096);
		$u = IO::Socket::INET->new(LocalPort => 7, Proto => "udp"); $SIG{TERM} = sub { exit };
		print "ready\n"; $u->send($m) while $u->recv($m, 99)`
	h.Do("run", h.Image(vmtest.Postgres), "--name", "vm", "-d", "--memory", "256Mi", "-p", "0:7", "--entrypoint",
		"perl", "--", "-e", listen)
	port := vmtest.Must(h.Port(h.Ctx, "vm", 7))(t)
	address, both := fmt.Sprint("127.0.0.1:", port), []string{"start", "vm", "-p", fmt.Sprint(port, ":7"), "-p",
		fmt.Sprint(port, ":7/udp")}
	h.Do("stop", "--force", "vm")
	h.Do(both...)
	h.Await("the server", func() bool { return h.Sh("vm", "grep -c :0007 /proc/net/udp || true") == "1" })
	supervisor := h.Supervisor("vm")
	descriptors := func() int { return len(vmtest.Must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", supervisor.PID)))(t)) }

	for range clients {
		conn := vmtest.Must(net.Dial("tcp", address))(t)
		defer conn.Close()
	}
	h.Await("the connections to be relayed", func() bool { return descriptors() >= 2*clients })
	for range clients {
		conn := vmtest.Must(net.Dial("udp", address))(t)
		defer conn.Close()
		vmtest.Must(io.WriteString(conn, "query"))(t)
	}
	awaitUDPAnswer(h, address, "query", "query")
	open := descriptors()
	t.Logf("the supervisor has %d descriptors and %s", open, supervisor.Status("VmRSS"))
	if open > 2*clients+1024+100 {
		t.Fatalf("the supervisor has %d descriptors for %d clients of each protocol", open, clients)
	}
	vmtest.Equal(t, "exec", h.Sh("vm", "echo answers"), "answers")
	h.Do("stop", "--force", "vm")
	vmtest.Must(net.Listen("tcp", address))(t).Close()
	vmtest.Must(net.ListenPacket("udp", address))(t).Close()
}

func TestAnInterruptedCopyLeavesNothingInTheGuest(t *testing.T) {
	h, large := vmtest.New(t), filepath.Join(t.TempDir(), "large")
	h.Check(errors.Join(os.WriteFile(large, nil, 0o600), os.Truncate(large, 8<<30)))
	runIdle(h, "--name", "vm", "--memory", "128Mi")
	for _, cut := range []string{"suspend", "migrate", "kill"} {
		copying := h.Begin("", "cp", large, "vm:/tmp")
		h.Await("the copy to begin", func() bool { return h.Sh("vm", "ls -A /tmp") != "" })
		if cut == "kill" {
			h.Check(copying.Process.Kill())
		} else {
			// A copy that goes on would keep the migration from converging.
			h.Check(copying.Process.Signal(syscall.SIGSTOP))
			h.Do(cut, "vm")
			h.Check(copying.Process.Signal(syscall.SIGCONT))
		}
		vmtest.Equal(t, "the copy has failed", copying.Wait().Code != 0, true)
		h.Await("the temporary file to be removed after "+cut, func() bool { return h.Sh("vm", "ls -A /tmp") == "" })
	}
}
