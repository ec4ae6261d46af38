package vmtest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/subprocess"
)

// Machine is a network namespace that stands for a computer.
type Machine struct {
	h *Host
	// Wrapper runs a command there.
	Wrapper    []string
	IPv4, IPv6 string
}

// Enter returns the command that runs another in a process's network namespace.
func Enter(pid int) []string {
	command := []string{"nsenter", fmt.Sprint("--target=", pid), "--net"}
	if os.Geteuid() != 0 {
		command = append(command, "--user", "--preserve-credentials")
	}
	return command
}

// LAN returns two machines on a link of their own, with no route out. The host's commands run on the first.
func (h *Host) LAN() (here, there Machine) {
	h.T.Helper()
	hold := func(wrapper ...string) (pid int) {
		cmd := exec.Command(wrapper[0], append(wrapper[1:], "--net", "sh", "-c", "echo up; exec sleep 99999")...)
		return h.keep(cmd, Must(cmd.StdoutPipe())(h.T), "up").PID()
	}
	first := []string{"unshare"}
	if os.Geteuid() != 0 {
		first = append(first, "--map-current-user", "--keep-caps")
	}
	here = Machine{h, Enter(hold(first...)), "10.99.0.1", "fd99::1"}
	second := hold(append(slices.Clone(here.Wrapper), "unshare")...)
	there = Machine{h, Enter(second), "10.99.0.2", "fd99::2"}
	here.Sh(fmt.Sprint("ip link add lan type veth peer name lan netns ", second))
	for _, m := range []Machine{here, there} {
		m.Sh(fmt.Sprintf(`ip link set lo up; ip link set lan addrgenmode none; ip link set lan up
			ip address add %s/24 dev lan; ip address add %s/64 dev lan nodad`, m.IPv4, m.IPv6))
	}
	h.Wrapper = here.Wrapper
	h.T.Cleanup(func() { h.Wrapper = nil })
	return here, there
}

// keep starts a command that lasts until the test ends, and waits for a line of its output.
func (h *Host) keep(cmd *exec.Cmd, output io.Reader, pattern string) *subprocess.Process {
	h.T.Helper()
	p := Must(subprocess.Start(cmd, nil))(h.T)
	h.T.Cleanup(p.Kill)
	ReadUntil(h.T, bufio.NewScanner(output), pattern)
	go io.Copy(io.Discard, output) //nolint:errcheck // It ends with the process.
	return p
}

func (m Machine) command(args ...string) *exec.Cmd {
	argv := slices.Concat(m.Wrapper, args)
	return exec.CommandContext(m.h.Ctx, argv[0], argv[1:]...)
}

// Sh runs a script, which must succeed.
func (m Machine) Sh(script string) {
	m.h.T.Helper()
	if out, err := m.command("sh", "-ec", script).CombinedOutput(); err != nil {
		m.h.T.Fatalf("%s: %v: %s", script, err, out)
	}
}

// Conn is a connection to a server that answers each line with a line.
type Conn struct {
	h     *Host
	cmd   *exec.Cmd
	in    io.WriteCloser
	lines *bufio.Scanner
}

// Dial connects to NETWORK://ADDRESS.
func (m Machine) Dial(url string) *Conn {
	Must(guestLoad())(m.h.T)
	return m.h.client(m.command(filepath.Join(scratch, "guestload"), "dial", url))
}

// Serve runs one of the servers of guestload.
func (m Machine) Serve(args ...string) {
	Must(guestLoad())(m.h.T)
	m.keep("serving", append([]string{filepath.Join(scratch, "guestload")}, args...)...)
}

// keep starts a server that lasts until the test ends, and waits for a line of its output.
func (m Machine) keep(pattern string, args ...string) {
	cmd := m.command(args...)
	output := Must(cmd.StdoutPipe())(m.h.T)
	cmd.Stderr = cmd.Stdout
	m.h.keep(cmd, output, pattern)
}

// DialFrom is Dial for a guest that has GuestLoad. It lasts as long as the VM has the same QEMU.
func (h *Host) DialFrom(vm, url string) *Conn {
	return h.client(h.Command(h.Ctx, "bellows", "exec", "-i", vm, "--", GuestLoad, "dial", url))
}

func (h *Host) client(cmd *exec.Cmd) *Conn {
	c := &Conn{h, cmd, Must(cmd.StdinPipe())(h.T), bufio.NewScanner(Must(cmd.StdoutPipe())(h.T))}
	cmd.Stderr = h.T.Output()
	h.Check(cmd.Start())
	h.T.Cleanup(c.Close)
	return c
}

// Ask sends a line, and returns the answer, or "" if the connection has ended.
func (c *Conn) Ask(line string) string {
	fmt.Fprintln(c.in, line)
	c.lines.Scan()
	return c.lines.Text()
}

// Close closes the connection.
func (c *Conn) Close() {
	c.in.Close()
	_ = c.cmd.Wait()
}

// SecondHost returns another installation on a machine, whose real sshd the host's commands can log in to, and its URL.
func (h *Host) SecondHost(on Machine) (other *Host, url string) {
	h.T.Helper()
	isOwn := func(setting string) bool { return strings.Contains(setting, h.Home) }
	other = newHost(h.T, slices.DeleteFunc(slices.Clone(h.Env), isOwn))
	other.Bin, other.Wrapper = h.Bin, on.Wrapper
	h.T.Cleanup(func() { other.Wrapper = nil })
	return other, h.AllowLogin(other, on)
}

// AllowLogin starts an sshd on another host's machine, and returns the URL by which this host reaches it.
func (h *Host) AllowLogin(to *Host, on Machine) (url string) {
	h.T.Helper()
	key, config := filepath.Join(h.Home, "ssh-key"), filepath.Join(to.Home, "sshd_config")
	Must(subprocess.Run(h.Ctx, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key))(h.T)
	var env []string
	for _, v := range to.Command(h.Ctx, "bellows").Env {
		if strings.HasPrefix(v, "BELLOWS_") || strings.HasPrefix(v, "GORACE=") || strings.HasPrefix(v, "XDG_") {
			// The first value of a name counts for sshd, and the last for a command.
			env = slices.Insert(env, 0, `"`+v+`"`)
		}
	}
	h.Check(os.WriteFile(config, fmt.Appendf(nil,
		"ListenAddress %s:2222\nHostKey %s\nAuthorizedKeysFile %[2]s.pub\nStrictModes no\nPidFile none\n"+
			"SetEnv \"PATH=%s:%s\" %s\n", on.IPv4, key, to.Bin, os.Getenv("PATH"), strings.Join(env, " ")), 0o600))
	// As root, sshd needs a directory that only its service creates.
	on.keep("Server listening", "unshare", "--mount", "sh", "-ec",
		`[ "$(id -u)" != 0 ] || { mount -t tmpfs -o mode=755 tmpfs /run; mkdir /run/sshd; }; exec /usr/sbin/sshd -Def "$0"`,
		config)
	h.Env = append(h.Env, "BELLOWS_SSH_COMMAND=ssh -F none -o BatchMode=yes -o LogLevel=ERROR "+
		"-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -i "+fixture.ShellQuote(key))
	return fmt.Sprintf("ssh://%s:2222", on.IPv4)
}
