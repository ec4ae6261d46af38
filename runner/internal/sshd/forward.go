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

// forward connects from inside the guest, so a client reaches only what the guest can. It accepts the channel only
// after that, since rejecting it is the only way to say that nothing is listening.
func (s Server) forward(ctx context.Context, request ssh.NewChannel, user string) {
	var to struct {
		Host       string
		Port       uint32
		Origin     string
		OriginPort uint32
	}
	err := ssh.Unmarshal(request.ExtraData(), &to)
	var command *guest.Command
	if err == nil {
		argv := []string{guestcmd.Program, guestcmd.Connect,
			net.JoinHostPort(hostFor(to.Origin, to.Host), strconv.Itoa(int(to.Port)))}
		command, err = guest.StartCommand(ctx, s.Agent, guestapi.Exec{User: user, Command: guest.Argv(argv)})
	}
	if err != nil {
		_ = request.Reject(ssh.ConnectionFailed, err.Error())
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
		_ = request.Reject(ssh.ConnectionFailed, cmp.Or(why.String(), err.Error()))
		return
	}
	channel, requests, err := request.Accept()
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

// hostFor keeps a remote client, such as ssh -g lets in, away from the guest's loopback, which servers trust. An empty
// origin is the SSH client itself.
func hostFor(origin, host string) string {
	if origin != "" && !isLocal(origin) && isLocal(host) {
		return guestcmd.GuestAddress.Addr().String()
	}
	return host
}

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
