package sshd

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/bellows-vm/bellows/internal/guestcmd"
	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

// forward has the guest connect, so that it reaches nothing that the guest cannot. The
// channel is accepted only then, since its refusal is the one way to say that nothing listens.
func (s Server) forward(ctx context.Context, offer ssh.NewChannel, user string) {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	err := ssh.Unmarshal(offer.ExtraData(), &to)
	var command *guest.Command
	if err == nil {
		argv := []string{guestcmd.Program, guestcmd.Connect,
			net.JoinHostPort(hostFor(to.Origin, to.Host), strconv.Itoa(int(to.Port)))}
		command, err = guest.StartCommand(ctx, s.Agent, guestapi.Exec{User: user, Command: guest.Argv(argv)})
	}
	if err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, err.Error())
		return
	}
	var why guest.Output
	output, fromGuest := io.Pipe()
	defer output.Close()
	go func() {
		_, err := command.Wait(fromGuest, &why)
		fromGuest.CloseWithError(err)
	}()
	if _, err := io.ReadFull(output, make([]byte, len(guestcmd.Connected))); err != nil {
		_ = offer.Reject(ssh.ConnectionFailed, cmp.Or(why.String(), err.Error()))
		return
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	go command.Feed(channel)
	go func() {
		_, _ = io.Copy(channel, output)
		_ = channel.CloseWrite()
		channel.Close()
	}()
	ssh.DiscardRequests(requests)
}

// hostFor keeps a client on another machine, as ssh -g lets in, off the guest's loopback, which
// servers trust. An origin that names no machine is the SSH client's own.
func hostFor(origin, host string) string {
	if origin != "" && !isLocal(origin) && isLocal(host) {
		return guestcmd.GuestAddress.Addr().String()
	}
	return host
}

// isLocal reports whether a host is this machine, by way of loopback.
func isLocal(host string) bool {
	address, err := netip.ParseAddr(host)
	if err == nil {
		address = address.WithZone("").Unmap()
		return address.IsLoopback() || address.IsUnspecified()
	}
	name := strings.TrimSuffix(strings.ToLower(host), ".")
	return name == "" || name == "localhost" || name == "ip6-localhost" || name == "ip6-loopback" ||
		strings.HasSuffix(name, ".localhost")
}
