// Package migrate moves a running VM from one runner to another.
//
// There is one commit point: the source decides, once the target has said that it holds
// everything and while both copies are paused. The target never runs without that
// decision, and the source never runs after it. Any failure before it resumes the source.
//
// Post-copy differs in that the target holds everything but memory, and that QEMU cannot
// resume a source that has begun it. So from then on the loss of either side ends both. After
// the commit, connections that break are made again.
//
// The runners talk over TLS connections. One for memory, and one for each disk that is copied,
// carry QEMU's own streams. On another each side repeats its whole state, so that a lost message
// costs nothing and silence means that the other side is gone.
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
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/internal/watch"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
	"github.com/bellows-vm/bellows/proto/wire"
	"github.com/bellows-vm/bellows/runner/internal/network"
	"github.com/bellows-vm/bellows/runner/internal/qemu"
	"github.com/bellows-vm/bellows/runner/internal/snapshot"
)

var versions = wire.Versions{Min: 1, Max: 1}

const (
	heartbeat = 500 * time.Millisecond
	// silenceTimeout is how long a runner, or the target's QEMU, may not answer.
	silenceTimeout = 10 * time.Second
	// recoveryTimeout is how long a guest may wait for its pages in a post-copy. It outlasts a
	// switch that restarts. After it, booting again is the quicker way back.
	recoveryTimeout = time.Minute
)

type channel string

const (
	controlChannel channel = "control"
	diskChannel    channel = "disk"
	memoryChannel  channel = "memory"
	filesChannel   channel = "files"
)

func channelOf(disk string) channel {
	if disk == qemu.RootDisk {
		return diskChannel
	}
	return diskChannel + channel(":"+disk)
}

// hello is the first message on a connection, both ways.
type hello struct {
	Versions wire.Versions `json:"versions"`
	Channel  channel       `json:"channel"`
}

// Offer describes the VM that a source wants to send.
type Offer struct {
	snapshot.State
	// PostCopy asks the target to be ready for post-copy.
	PostCopy bool `json:"postCopy,omitempty"`
	// Preempt asks for a second connection in it, for the pages that the guest waits for.
	Preempt bool `json:"preempt,omitempty"`
}

type sourceState struct {
	Offer     *Offer `json:"offer,omitempty"`
	Committed bool   `json:"committed,omitempty"`
	CommitData
	Failure string `json:"failure,omitempty"`
	// PostCopyBegun means that the guest is lost if either side gives up.
	PostCopyBegun bool `json:"postCopyBegun,omitempty"`
	// Resumption numbers the attempts to resume a post-copy, and Abandoned says that none will follow.
	Resumption int  `json:"resumption,omitempty"`
	Abandoned  bool `json:"abandoned,omitempty"`
}

// CommitData comes with the commit. A target can do without it.
type CommitData struct {
	// LogOffset replaces the offer's.
	LogOffset int64 `json:"logOffset,omitempty"`
	// MeterClock is the time of the commit on the clock of the offer's Meter.
	MeterClock units.Millis `json:"meterClockMs,omitempty"`
	// WakeReason is why a VM that sleeps wants to wake.
	WakeReason string `json:"waking,omitempty"`
	// Frames were sent to the guest while it was paused.
	Frames [][]byte `json:"frames,omitempty"`
	// Requests are in flight, and keep the VM awake until it has answered them.
	Requests []network.Request `json:"requests,omitempty"`
}

type targetState struct {
	// Ready means that the target's QEMU waits for the disk and the memory.
	Ready      bool   `json:"ready,omitempty"`
	BaseDigest string `json:"baseDigest,omitempty"`
	// TakesFiles comes with Ready, if the VM sleeps.
	TakesFiles bool `json:"takesFiles,omitempty"`
	// PostCopy comes with Ready, if the offer asked for it. Otherwise NoPostCopy says why not.
	PostCopy   bool   `json:"postCopy,omitempty"`
	NoPostCopy string `json:"noPostCopy,omitempty"`
	// Preempt comes with PostCopy, if the offer asked for it.
	Preempt bool `json:"preempt,omitempty"`
	// Resumption is the source's, once the target's QEMU waits for its connections.
	Resumption int `json:"resumption,omitempty"`
	// Received means that it has both, but for memory that post-copy will bring, and is paused.
	Received bool   `json:"received,omitempty"`
	Running  bool   `json:"running,omitempty"`
	Failure  string `json:"failure,omitempty"`
}

// exchangeStates keeps the two sides' states in step until the connection fails or ctx ends. It
// sends the last state before it closes the connection.
func exchangeStates[Own, Theirs any](
	ctx context.Context, conn net.Conn, own *watch.Value[Own], theirs *watch.Value[Theirs],
) error {
	defer conn.Close()
	lost := make(chan error, 1)
	go func() {
		for {
			_ = conn.SetReadDeadline(time.Now().Add(silenceTimeout))
			state, err := wire.Read[Theirs](conn)
			if err != nil {
				lost <- err
				return
			}
			theirs.Set(state)
		}
	}()
	for {
		last := ctx.Err() != nil
		state, changed := own.Subscribe()
		_ = conn.SetWriteDeadline(time.Now().Add(silenceTimeout))
		if err := wire.Write(conn, state); err != nil || last {
			return describeLoss(err)
		}
		select {
		case err := <-lost:
			return describeLoss(err)
		case <-changed:
		case <-time.After(heartbeat):
		case <-ctx.Done():
		}
	}
}

func describeLoss(err error) error {
	switch {
	case err == nil, errors.Is(err, io.EOF):
		return errors.New("the connection was closed")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("it was silent for %s", silenceTimeout)
	default:
		return err
	}
}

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
