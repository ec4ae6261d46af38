package migrate

import (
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
	"time"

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

func dial(ctx context.Context, config *tls.Config, target netip.AddrPort, c channel) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", target.String())
	if err != nil {
		return nil, err
	}
	if _, err := greet(conn, c); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// greet exchanges hellos, and returns the channel that the peer names.
func greet(conn net.Conn, c channel) (channel, error) {
	_ = conn.SetDeadline(time.Now().Add(silence))
	if err := wire.Write(conn, hello{Versions: versions, Channel: c}); err != nil {
		return "", err
	}
	theirs, err := wire.Read[hello](conn)
	if err != nil {
		return "", err
	}
	if _, err := versions.Negotiate(theirs.Versions); err != nil {
		return "", err
	}
	return theirs.Channel, conn.SetDeadline(time.Time{})
}
