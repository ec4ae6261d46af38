package local

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"time"
	"unicode"

	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/wire"
)

// Destination is another host, as ssh://[USER@]HOST[:PORT][/BELLOWS_HOME].
type Destination struct{ url *url.URL }

// ParseDestination parses a Destination.
func ParseDestination(text string) (Destination, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "ssh" || u.Hostname() == "" || u.RawQuery+u.Fragment != "" {
		return Destination{}, errors.New("expected ssh://[USER@]HOST[:PORT], and optionally the path of its $BELLOWS_HOME")
	}
	if _, has := u.User.Password(); has {
		return Destination{}, errors.New("a password cannot be part of the URL: ssh asks for it")
	}
	return Destination{u}, nil
}

func (d Destination) String() string { return d.url.String() }

// home returns "" for the default.
func (d Destination) home() string { return strings.TrimSuffix(d.url.Path, "/") }

// sshArguments returns all that follows the program's name.
func (d Destination) sshArguments() []string {
	// The keepalives bound how long the old host relays to one that has vanished.
	args := []string{"-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15", "-o", "ServerAliveCountMax=8"}
	if port := d.url.Port(); port != "" {
		args = append(args, "-p", port)
	}
	if user := d.url.User.Username(); user != "" {
		args = append(args, "-l", user)
	}
	// A command's PATH lacks the directory into which a user installs.
	return append(args, "--", d.url.Hostname(), `sh -c 'PATH="$PATH:$HOME/.local/bin" exec bellows `+ReceiveCommand+`'`)
}

// greeting is the first that Receive writes. A login's scripts may print before it.
const greeting = "\nbellows-receive\n"

// remote is Receive on another host.
type remote struct {
	*net.UnixConn
	to  Destination
	ssh *exec.Cmd
	// stderr has no name. If it were the caller's, a pipeline would not end until the relay does.
	stderr *os.File
	// keep stops the end of the context from ending the connection.
	keep func() bool
}

func dial(ctx context.Context, to Destination) (*remote, error) {
	ours, theirs, err := sockets.UnixPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	r := &remote{UnixConn: ours, to: to}
	r.stderr, err = os.CreateTemp("", "bellows-ssh-")
	if err != nil {
		ours.Close()
		return nil, err
	}
	_ = os.Remove(r.stderr.Name())
	// ssh keeps the terminal, to ask for a password, but must outlive it and Ctrl-C. The variable is a shell's command,
	// as GIT_SSH_COMMAND is.
	script := `trap '' INT HUP; exec ` + cmp.Or(os.Getenv("BELLOWS_SSH_COMMAND"), "ssh") + ` "$@"`
	r.ssh = exec.Command("/bin/sh", append([]string{"-c", script, "ssh"}, to.sshArguments()...)...)
	r.ssh.Stdin, r.ssh.Stdout, r.ssh.Stderr = theirs, theirs, r.stderr
	if err := r.ssh.Start(); err != nil {
		return nil, errors.Join(err, ours.Close(), r.stderr.Close())
	}
	theirs.Close()
	r.keep = context.AfterFunc(ctx, func() { _ = r.SetDeadline(time.Now()) })
	if err := skipPast(r, greeting); err != nil {
		return nil, r.fail(ctx, err)
	}
	return r, nil
}

// skipPast reads no byte beyond mark.
func skipPast(r io.Reader, mark string) error {
	const most = 64 << 10
	var seen []byte
	for next := make([]byte, 1); !bytes.HasSuffix(seen, []byte(mark)); seen = append(seen, next...) {
		if _, err := io.ReadFull(r, next); err != nil {
			return err
		} else if len(seen) > most {
			return errors.New("its login prints too much")
		}
	}
	return nil
}

// call sends a request, unless that is nil, and reads the reply. After an error the connection is closed.
func (r *remote) call(ctx context.Context, request any) (reply receiveReply, err error) {
	if request != nil {
		err = wire.Write(r, request)
	}
	if err == nil {
		reply, err = wire.Read[receiveReply](r)
	}
	if err != nil {
		return reply, r.fail(ctx, err)
	} else if reply.Error != "" {
		r.close()
		return reply, fmt.Errorf("%s: %s", r.to, printable(reply.Error))
	}
	return reply, nil
}

// fail closes a connection that has failed, and explains that in ssh's words if it has any.
func (r *remote) fail(ctx context.Context, err error) error {
	r.end()
	defer r.stderr.Close()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	output, _ := io.ReadAll(io.NewSectionReader(r.stderr, 0, 4096))
	why := cmp.Or(printable(strings.Join(strings.Fields(string(output)), " ")), err.Error())
	if r.ssh.ProcessState.ExitCode() == 127 {
		why += " (this host needs ssh, and that one bellows on its PATH)"
	}
	return fmt.Errorf("cannot use Bellows on %s: %s", r.to, why)
}

func printable(text string) string {
	return strings.Map(func(c rune) rune {
		if unicode.IsControl(c) {
			return ' '
		}
		return c
	}, text)
}

// end gives the other host a moment to clean up.
func (r *remote) end() {
	r.keep()
	r.Close()
	defer time.AfterFunc(3*time.Second, func() { _ = r.ssh.Process.Kill() }).Stop()
	_ = r.ssh.Wait()
}

func (r *remote) close() {
	r.end()
	r.stderr.Close()
}

// detach returns the connection, for a process that outlives this one. ssh exits when that closes it.
func (r *remote) detach() (*os.File, error) {
	r.keep()
	defer r.Close()
	defer r.stderr.Close()
	go r.ssh.Wait() //nolint:errcheck // The supervisor reports a loss.
	return r.File()
}
