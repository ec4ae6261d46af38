package migrate

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/wire"
)

const minSecretSize = 16

// tlsConfig serves both ends. Each derives the same key from the migration's secret, and
// accepts only a peer that proves it has that key. So no authority is involved, and no
// other runner, nor this one in another migration, can take part.
func tlsConfig(id string, secret []byte) (*tls.Config, error) {
	if len(secret) < minSecretSize {
		return nil, errors.New("the migration's secret is too short")
	}
	seed, err := hkdf.Key(sha256.New, secret, nil, "bellows migration "+id, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	public := key.Public().(ed25519.PublicKey)
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection stands in for the check of a chain.
		VerifyConnection: func(s tls.ConnectionState) error {
			if !public.Equal(s.PeerCertificates[0].PublicKey) {
				return errors.New("the peer does not have this migration's key")
			}
			return nil
		},
	}, nil
}

// route leads to the target.
type route interface {
	dial(context.Context, channel) (net.Conn, error)
	// tunnel returns a socket for QEMU, which works until lifetime ends.
	tunnel(ctx, lifetime context.Context, c channel) (*os.File, error)
	// forward passes on, in their order, the connections that QEMU makes to a listener, until lifetime ends.
	forward(lifetime context.Context, listener net.Listener, c channel)
}

type tlsRoute struct {
	config *tls.Config
	target netip.AddrPort
}

func newTLSRoute(request runnerapi.Outgoing) (route, error) {
	config, err := tlsConfig(request.ID, request.Secret)
	return tlsRoute{config, request.Target}, err
}

func (r tlsRoute) tunnel(ctx, lifetime context.Context, c channel) (*os.File, error) {
	remote, err := r.dial(ctx, c)
	if err != nil {
		return nil, err
	}
	local, theirs, err := sockets.UnixPair()
	if err != nil {
		remote.Close()
		return nil, err
	}
	go sockets.Join(lifetime, local, remote)
	return theirs, nil
}

func (r tlsRoute) forward(lifetime context.Context, listener net.Listener, c channel) {
	context.AfterFunc(lifetime, func() { listener.Close() })
	go func() {
		for {
			local, err := listener.Accept()
			if err != nil {
				return
			}
			remote, err := r.dial(lifetime, c)
			if err != nil {
				// QEMU reports the break.
				local.Close()
				continue
			}
			go sockets.Join(lifetime, local, remote)
		}
	}()
}

func (r tlsRoute) dial(ctx context.Context, c channel) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, silenceTimeout)
	defer cancel()
	conn, err := (&tls.Dialer{Config: r.config}).DialContext(ctx, "tcp", r.target.String())
	if err != nil {
		return nil, err
	}
	err = dialHandshake(conn, c)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// dialHandshake is the source's half of the hellos.
func dialHandshake(conn net.Conn, c channel) error {
	_ = conn.SetDeadline(time.Now().Add(silenceTimeout))
	err := wire.Write(conn, hello{Versions: versions, Channel: c})
	if err != nil {
		return err
	}
	theirs, err := wire.Read[hello](conn)
	if err != nil {
		return err
	}
	_, err = versions.Negotiate(theirs.Versions)
	return cmp.Or(err, conn.SetDeadline(time.Time{}))
}

// acceptHandshake is the target's half. It calls open with the channel first, so that connections which
// the source makes one after another are opened in that order.
func acceptHandshake(conn net.Conn, open func(channel)) error {
	_ = conn.SetDeadline(time.Now().Add(silenceTimeout))
	theirs, err := wire.Read[hello](conn)
	if err != nil {
		return err
	}
	_, err = versions.Negotiate(theirs.Versions)
	if err == nil {
		open(theirs.Channel)
	}
	return cmp.Or(err, wire.Write(conn, hello{Versions: versions}), conn.SetDeadline(time.Time{}))
}
