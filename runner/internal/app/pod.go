package app

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/bellows-vm/bellows/internal/metric"
	"github.com/bellows-vm/bellows/internal/sockets"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const headerTimeout = 10 * time.Second

// discardLog keeps a port scan out of the VM's logs.
var discardLog = log.New(io.Discard, "", 0)

// ServeTLS serves on a port, to clients whose certificate the authorities in dir made for
// that use. It reads dir for each connection, so the files can be replaced while the VM runs.
func (s *server) ServeTLS(port int, dir string) error {
	if _, err := loadTLS(dir); err != nil {
		return err
	}
	listener, err := sockets.ListenPreAuth(port)
	if err == nil {
		s.Serve(tls.NewListener(listener, &tls.Config{
			GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return loadTLS(dir) },
		}))
	}
	return err
}

func loadTLS(dir string) (*tls.Config, error) {
	own, err1 := tls.LoadX509KeyPair(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
	authorities, err2 := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if err := errors.Join(err1, err2); err != nil {
		return nil, fmt.Errorf("the runner's certificate: %w", err)
	}
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(authorities)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{own}, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trusted,
	}, nil
}

// ServeHealth answers readiness probes and scrapes on a port, whoever asks.
func (s *server) ServeHealth(port int) error {
	listener, err := sockets.ListenPreAuth(port)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+runnerapi.ReadyPath, func(w http.ResponseWriter, _ *http.Request) {
		if !ready(s.runner.Observed.Get()) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.Handle("GET "+metric.Path, s.metrics)
	health := &http.Server{
		Handler: mux, ReadHeaderTimeout: headerTimeout, IdleTimeout: headerTimeout, MaxHeaderBytes: 8 << 10, ErrorLog: discardLog,
	}
	go health.Serve(listener) //nolint:errcheck // It ends with the process.
	return nil
}

// ready includes a migration's target. A readiness gate holds that back until it has the VM, and
// then it should not have to wait for the next probe. It includes a VM that sleeps, which only a
// client can wake.
func ready(o runnerapi.Observed) bool {
	return o.Unready == nil && (o.Phase == runnerapi.Receiving || o.Phase == runnerapi.Sleeping ||
		o.Phase == runnerapi.Running && o.Workload.Running)
}
