package pki

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	secretName    = "bellows-ca"
	secretKey     = "state.json"
	formatVersion = 1
)

// stored is the content of the Secret that all replicas share.
type stored struct {
	FormatVersion int         `json:"formatVersion"`
	Authorities   Authorities `json:"authorities"`
	// MigrationKey derives each migration's secret, so that a new leader knows it too.
	MigrationKey []byte `json:"migrationKey"`
}

// Keeper holds the CAs and this replica's own certificates. Refresh must succeed once before any other method is
// called.
type Keeper struct {
	// Client must not read from a cache.
	Client    client.Client
	Namespace string
	// WebhookName is the DNS name of the webhooks' Service.
	WebhookName string

	current atomic.Pointer[credentials]
}

type credentials struct {
	stored
	trusted         *x509.CertPool
	webhook, client tls.Certificate
	issued          time.Time
}

// Refresh rotates whatever is due, and loads what another replica has rotated.
func (k *Keeper) Refresh(ctx context.Context, now time.Time) error {
	var s stored
	lostRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	if err := retry.OnError(retry.DefaultRetry, lostRace, func() (err error) {
		s, err = k.sync(ctx, now)
		return err
	}); err != nil {
		return fmt.Errorf("load or update the CA in Secret %s/%s: %w", k.Namespace, secretName, err)
	}
	if c := k.current.Load(); c != nil && slices.Equal(c.Authorities, s.Authorities) && now.Sub(c.issued) < RenewAfter {
		return nil
	}
	c := &credentials{stored: s, trusted: x509.NewCertPool(), issued: now}
	c.trusted.AppendCertsFromPEM(s.Authorities.Bundle())
	issue := func(into *tls.Certificate, name string, use x509.ExtKeyUsage) error {
		pair, err := s.Authorities.Issue(name, use, now)
		if err == nil {
			*into, err = pair.TLS()
		}
		return err
	}
	if err := errors.Join(issue(&c.webhook, k.WebhookName, x509.ExtKeyUsageServerAuth),
		issue(&c.client, "controller.bellows", x509.ExtKeyUsageClientAuth)); err != nil {
		return err
	}
	k.current.Store(c)
	return nil
}

func (k *Keeper) sync(ctx context.Context, now time.Time) (stored, error) {
	secret := &corev1.Secret{}
	secret.Namespace, secret.Name = k.Namespace, secretName
	s := stored{FormatVersion: formatVersion, MigrationKey: []byte(rand.Text())}
	err := k.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	exists := err == nil
	if exists {
		err = json.Unmarshal(secret.Data[secretKey], &s)
	}
	if client.IgnoreNotFound(err) != nil {
		return s, err
	}
	if s.FormatVersion > formatVersion {
		return s, fmt.Errorf("it has format %d, and this release reads up to %d", s.FormatVersion, formatVersion)
	}
	rotated, err := s.Authorities.Rotate(now)
	if err != nil || slices.Equal(rotated, s.Authorities) {
		return s, err
	}
	s.Authorities = rotated
	data, err := json.Marshal(s)
	if err != nil {
		return s, err
	}
	secret.Data = map[string][]byte{secretKey: data}
	if exists {
		return s, k.Client.Update(ctx, secret)
	}
	return s, k.Client.Create(ctx, secret)
}

// Authorities returns the CAs that are trusted now.
func (k *Keeper) Authorities() Authorities { return k.current.Load().Authorities }

// WebhookCertificate is a tls.Config's GetCertificate.
func (k *Keeper) WebhookCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return &k.current.Load().webhook, nil
}

func runnerName(vm types.UID) string { return string(vm) + ".runner.bellows" }

// RunnerFiles returns what the runners of one VM need for TLS, by file name.
func (k *Keeper) RunnerFiles(vm types.UID, now time.Time) (map[string][]byte, error) {
	authorities := k.Authorities()
	pair, err := authorities.Issue(runnerName(vm), x509.ExtKeyUsageServerAuth, now)
	return map[string][]byte{
		"tls.crt": []byte(pair.Certificate), "tls.key": []byte(pair.Key), "ca.crt": authorities.Bundle(),
	}, err
}

// ClientConfig is for connecting to the runners of that VM, and of no other.
func (k *Keeper) ClientConfig(vm types.UID) *tls.Config {
	c := k.current.Load()
	return &tls.Config{
		MinVersion: tls.VersionTLS13, ServerName: runnerName(vm), RootCAs: c.trusted,
		Certificates: []tls.Certificate{c.client},
	}
}

// MigrationSecret returns the secret that the two runners of a migration share.
func (k *Keeper) MigrationSecret(migration types.UID) []byte {
	mac := hmac.New(sha256.New, k.current.Load().MigrationKey)
	mac.Write([]byte(migration))
	return mac.Sum(nil)
}
