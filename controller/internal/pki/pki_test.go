package pki

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func poolOf(bundle []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(bundle)
	return pool
}

// A peer holds the certificate and the bundle that it was last given, for up to 30 days.
func TestTenYearsOfRotation(t *testing.T) {
	var (
		authorities Authorities
		leaves      []*x509.Certificate
		bundles     []*x509.CertPool
	)
	seen := map[KeyPair]bool{}
	for days := 0; days <= 3650; days += 10 {
		now := epoch.AddDate(0, 0, days)
		var err error
		authorities, err = authorities.Rotate(now)
		must(t, err)
		pair, err := authorities.Issue("peer", x509.ExtKeyUsageServerAuth, now)
		must(t, err)
		parsed, err := pair.TLS()
		must(t, err)
		oldest := max(0, len(leaves)-3)
		leaves, bundles = append(leaves[oldest:], parsed.Leaf), append(bundles[oldest:], poolOf(authorities.Bundle()))
		for _, leaf := range leaves {
			for _, roots := range bundles {
				if _, err := leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now, DNSName: "peer"}); err != nil {
					t.Fatalf("day %d, certificate of %s: %v", days, leaf.NotBefore, err)
				}
			}
		}
		seen[authorities[len(authorities)-1]] = true
	}
	if len(seen) != 3 || len(authorities) != 1 {
		t.Errorf("%d authorities were made and %d are left, want 3 and 1", len(seen), len(authorities))
	}
}

func newKeeper(c client.Client) *Keeper {
	return &Keeper{Client: c, Namespace: "system", WebhookName: "webhook.system.svc"}
}

func TestARunnersCertificateServesOneVMOnly(t *testing.T) {
	k := newKeeper(fake.NewFakeClient())
	must(t, k.Refresh(t.Context(), epoch))
	files, err := k.RunnerFiles("a", epoch)
	must(t, err)
	runner, err := tls.X509KeyPair(files["tls.crt"], files["tls.key"])
	must(t, err)
	a, b := k.ClientConfig("a"), k.ClientConfig("b")
	asClient := x509.VerifyOptions{
		Roots: poolOf(files["ca.crt"]), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for name, c := range map[string]struct {
		leaf    *x509.Certificate
		options x509.VerifyOptions
		valid   bool
	}{
		"the runner for its VM":      {runner.Leaf, x509.VerifyOptions{Roots: a.RootCAs, DNSName: a.ServerName}, true},
		"the runner for another VM":  {runner.Leaf, x509.VerifyOptions{Roots: b.RootCAs, DNSName: b.ServerName}, false},
		"the runner as a client":     {runner.Leaf, asClient, false},
		"the controller as a client": {a.Certificates[0].Leaf, asClient, true},
	} {
		c.options.CurrentTime = epoch
		if _, err := c.leaf.Verify(c.options); (err == nil) != c.valid {
			t.Errorf("%s: got error %v, want valid %t", name, err, c.valid)
		}
	}
}

func TestKeepersThatRaceAgree(t *testing.T) {
	api := fake.NewFakeClient()
	winner := newKeeper(api)
	// The first race is to create the Secret, the second to add a successor to it.
	for i, now := range []time.Time{epoch, epoch.AddDate(4, 1, 0)} {
		loser := newKeeper(interceptor.NewClient(api, interceptor.Funcs{
			Get: func(
				ctx context.Context, c client.WithWatch, key client.ObjectKey, o client.Object, _ ...client.GetOption,
			) error {
				err := c.Get(ctx, key, o)
				must(t, winner.Refresh(ctx, now))
				return err
			},
		}))
		must(t, loser.Refresh(t.Context(), now))
		if got := loser.Authorities(); len(got) != i+1 || got.Digest() != winner.Authorities().Digest() {
			t.Errorf("race %d: the loser has %d authorities, want the winner's %d", i, len(got), i+1)
		}
		if secret := loser.MigrationSecret("m"); !bytes.Equal(secret, winner.MigrationSecret("m")) ||
			bytes.Equal(secret, winner.MigrationSecret("n")) {
			t.Errorf("race %d: a secret must depend on the migration, and not on the keeper", i)
		}
	}
}
