// Package sshd is an SSH server whose sessions are commands in a guest, so that an image
// needs no server of its own. It opens no port: it is handed connections.
package sshd

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

const (
	loginTimeout = time.Minute
	// OpenSSH's client says that its output is closed only to a server with this prefix.
	version = "SSH-2.0-OpenSSH-compatible_Bellows"
)

// hostKey proves nothing: a client knows the runner by the way that it came.
var hostKey = sync.OnceValues(func() (ssh.Signer, error) {
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	return ssh.NewSignerFromKey(key)
})

// Server serves one guest.
type Server struct {
	Agent guest.Opener
	// AuthorizedKeys is the file of the keys that may log in. If empty, none is asked for.
	AuthorizedKeys string
}

// Serve returns when the client has gone or ctx ends. Its commands are then hung up.
func (s Server) Serve(ctx context.Context, conn net.Conn) error {
	key, err := hostKey()
	if err != nil {
		return err
	}
	config := &ssh.ServerConfig{
		ServerVersion: version, NoClientAuth: s.AuthorizedKeys == "", PublicKeyCallback: s.checkKey,
	}
	config.AddHostKey(key)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })
	slow := time.AfterFunc(loginTimeout, cancel)
	client, channels, requests, err := ssh.NewServerConn(conn, config)
	slow.Stop()
	if err != nil {
		return fmt.Errorf("log in: %w", err)
	}
	go ssh.DiscardRequests(requests)
	user := client.User()
	if user == "root" {
		// An image need not have /etc/passwd.
		user = "0"
	}
	for offer := range channels {
		go s.open(ctx, offer, user)
	}
	return nil
}

func (s Server) checkKey(_ ssh.ConnMetadata, offered ssh.PublicKey) (*ssh.Permissions, error) {
	rest, err := os.ReadFile(s.AuthorizedKeys)
	for err == nil {
		var key ssh.PublicKey
		key, _, _, rest, err = ssh.ParseAuthorizedKey(rest)
		if err == nil && bytes.Equal(key.Marshal(), offered.Marshal()) {
			return &ssh.Permissions{}, nil
		}
	}
	return nil, errors.New("that key may not log in")
}

func (s Server) open(ctx context.Context, offer ssh.NewChannel, user string) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if kind := offer.ChannelType(); kind == "direct-tcpip" {
		s.forward(ctx, offer, user)
		return
	} else if kind != "session" {
		_ = offer.Reject(ssh.UnknownChannelType, "only sessions and local TCP forwarding are served")
		return
	}
	channel, requests, err := offer.Accept()
	if err != nil {
		return
	}
	session := &session{agent: s.Agent, channel: channel, exec: guestapi.Exec{User: user}}
	for request := range requests {
		session.handle(ctx, request)
	}
}
