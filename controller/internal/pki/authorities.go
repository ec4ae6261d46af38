// Package pki is the controller's own certificate authority (CA). It issues the certificates of the webhooks, of
// the controller as a client, and of each VM's runners, and rotates them all, and the CA, before they expire.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"slices"
	"time"
)

const (
	day = 24 * time.Hour

	leafLifetime = 30 * day
	// RenewAfter is the age at which a certificate is replaced.
	RenewAfter = 20 * day

	authorityLifetime = 5 * 365 * day
	// rotateBefore is how long before it expires a CA gets a successor.
	rotateBefore = 365 * day
	// trustPeriod is how long a new CA is trusted before it signs anything. By then every runner has received it.
	trustPeriod = 2 * leafLifetime

	// backdating allows for clock skew.
	backdating = time.Hour
)

// KeyPair is a certificate and its key, as PEM.
type KeyPair struct {
	Certificate string `json:"certificate"`
	Key         string `json:"key"`
}

// TLS parses the pair.
func (p KeyPair) TLS() (tls.Certificate, error) {
	return tls.X509KeyPair([]byte(p.Certificate), []byte(p.Key))
}

// Authorities are the trusted CAs, oldest first.
type Authorities []KeyPair

// Rotate drops expired CAs, and adds a new one if that is due.
func (a Authorities) Rotate(now time.Time) (Authorities, error) {
	var kept Authorities
	var lastEnd time.Time
	for _, pair := range a {
		parsed, err := pair.TLS()
		if err != nil {
			return nil, err
		}
		if parsed.Leaf.NotAfter.After(now) {
			kept, lastEnd = append(kept, pair), parsed.Leaf.NotAfter
		}
	}
	if lastEnd.After(now.Add(rotateBefore)) {
		return kept, nil
	}
	next, err := sign(&x509.Certificate{
		Subject:   pkix.Name{CommonName: "Bellows " + now.UTC().Format(time.DateOnly)},
		NotBefore: now.Add(-backdating), NotAfter: now.Add(authorityLifetime),
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	return append(kept, next), err
}

// Bundle returns the authorities' certificates as PEM.
func (a Authorities) Bundle() (bundle []byte) {
	for _, pair := range a {
		bundle = append(bundle, pair.Certificate...)
	}
	return bundle
}

// Digest changes when the bundle does.
func (a Authorities) Digest() string {
	sum := sha256.Sum256(a.Bundle())
	return hex.EncodeToString(sum[:8])
}

// Issue creates a certificate for one name and one use. A runner's is for serving only, so that its key cannot be
// used to connect to another runner.
func (a Authorities) Issue(name string, use x509.ExtKeyUsage, now time.Time) (KeyPair, error) {
	for i, pair := range slices.Backward(a) {
		signer, err := pair.TLS()
		if err != nil {
			return KeyPair{}, err
		}
		if i > 0 && now.Sub(signer.Leaf.NotBefore) < trustPeriod {
			continue
		}
		return sign(&x509.Certificate{
			DNSNames: []string{name}, NotBefore: now.Add(-backdating), NotAfter: now.Add(leafLifetime),
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{use},
		}, &signer)
	}
	return KeyPair{}, errors.New("there is no certificate authority")
}

// sign creates a key and its certificate, which is self-signed if signer is nil.
func sign(template *x509.Certificate, signer *tls.Certificate) (KeyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certificate, err1 := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	keyBytes, err2 := x509.MarshalPKCS8PrivateKey(key)
	return KeyPair{
		Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})),
		Key:         string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyBytes})),
	}, errors.Join(err1, err2)
}
