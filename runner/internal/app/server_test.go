package app

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/runner/internal/vm"
)

// install writes a new self-signed certificate to dir, as both the server's and the authority.
func install(t *testing.T, dir string) tls.Certificate {
	public, private, err1 := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	der, err2 := x509.CreateCertificate(rand.Reader, template, template, public, private)
	keyDER, err3 := x509.MarshalPKCS8PrivateKey(private)
	certificate, key := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pair, err := tls.X509KeyPair(certificate, key)
	for name, data := range map[string][]byte{"tls.crt": certificate, "ca.crt": certificate, "tls.key": key} {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o600))
	}
	if err := errors.Join(err, err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	return pair
}

func TestServeTLS(t *testing.T) {
	s, dir := newServer(vm.New(vm.Options{}), ""), t.TempDir()
	defer s.Close()
	if err := s.ServeTLS(0, dir); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("with no files: got %v", err)
	}
	first := install(t, dir)
	listening := make(chan int, 1)
	s.http.BaseContext = func(l net.Listener) context.Context {
		listening <- l.Addr().(*net.TCPAddr).Port
		return t.Context()
	}
	if err := s.ServeTLS(0, dir); err != nil {
		t.Fatal(err)
	}
	url := fmt.Sprintf("https://127.0.0.1:%d/", <-listening)
	expect := func(what string, answered bool, server tls.Certificate, own ...tls.Certificate) {
		t.Helper()
		config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: own}
		config.RootCAs.AddCert(server.Leaf)
		client := http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
		response, err := client.Get(url)
		if err == nil {
			response.Body.Close()
		}
		if (err == nil) != answered {
			t.Errorf("%s: got error %v, want answered %t", what, err, answered)
		}
	}
	expect("a trusted client", true, first, first)
	expect("no client certificate", false, first)
	second := install(t, dir)
	expect("a client of the new authority", true, second, second)
	expect("a client of the old authority", false, second, first)
}
