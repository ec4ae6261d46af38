//go:build e2e

package repository

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

var server *fixture.S3

var startServer = sync.OnceValue(func() (err error) {
	server, err = fixture.StartS3(context.Background(), fixture.S3Options{})
	return err
})

func TestMain(m *testing.M) {
	backends["s3"] = inBucket
	m.Run()
	if server != nil {
		server.Close()
	}
}

var prefixes atomic.Int64

func inBucket(t *testing.T) runnerapi.Repository {
	must(t, startServer())
	settings := server.Settings(fmt.Sprintf("tests/%d", prefixes.Add(1)))
	c, err := Configure(func(name string) string { return settings[name] })
	must(t, err)
	return c
}

// throughProxy returns a repository in SeaweedFS behind a TLS proxy, which calls handle for each request.
func throughProxy(t *testing.T, handle func(http.ResponseWriter, *http.Request, http.Handler)) runnerapi.Repository {
	c := inBucket(t)
	target, err := url.Parse(c.Endpoint)
	must(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handle(w, r, forward)
	}))
	proxy.Config.ErrorLog = log.New(io.Discard, "", 0)
	proxy.StartTLS()
	t.Cleanup(proxy.Close)
	c.Endpoint = proxy.URL
	c.CACertificates = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: proxy.Certificate().Raw}))
	return c
}

func TestFailedRequestsAreRepeated(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(http.ResponseWriter, *http.Request, http.Handler){
		"busy": func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.WriteHeader(http.StatusServiceUnavailable)
		},
		// The server has acted, and half of its answer arrives.
		"cut": func(w http.ResponseWriter, r *http.Request, server http.Handler) {
			answer := httptest.NewRecorder()
			server.ServeHTTP(answer, r)
			if answer.Code == http.StatusOK && answer.Body.Len() > 0 {
				w.Header().Set("Last-Modified", answer.Header().Get("Last-Modified"))
				_, _ = w.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
				_ = http.NewResponseController(w).Flush()
			}
			panic(http.ErrAbortHandler)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var seen sync.Map
			c := throughProxy(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
				if _, again := seen.LoadOrStore(r.Method+r.RequestURI, true); again {
					server.ServeHTTP(w, r)
				} else {
					fail(w, r, server)
				}
			})
			s := open(t, c)
			s.backend.(*bucket).answered.Store(true)
			save(t, s, "a", twoRegions(1))
			must(t, load(t.Context(), s, "a", twoRegions(1)))
		})
	}
}

func TestAStoreWithoutConditionalWrites(t *testing.T) {
	t.Parallel()
	s := open(t, throughProxy(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotImplemented)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
	late, err := s.Create(t.Context(), "a", "db")
	must(t, err)
	defer late.Close()
	save(t, s, "a", twoRegions(1))
	if _, err := finish(t.Context(), late, twoRegions(2)); !errors.Is(err, snapstore.ErrExists) {
		t.Errorf("got %v", err)
	}
	must(t, load(t.Context(), s, "a", twoRegions(1)))
}

func TestTheServerChecksConditionsAndChecksums(t *testing.T) {
	t.Parallel()
	ctx, rival := t.Context(), []byte("rival")
	var s *store
	s = open(t, throughProxy(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Header.Get("If-None-Match") != "" {
			_ = s.backend.put(ctx, "taken", rival)
		} else if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, "/garbled") {
			r.Body = io.NopCloser(bytes.NewReader(rival))
		}
		server.ServeHTTP(w, r)
	}))
	s.backend.(*bucket).retryFor = 0
	err := s.backend.putNew(ctx, "taken", []byte("first"))
	if !errors.Is(err, os.ErrExist) || !bytes.Equal(get(t, s, "taken"), rival) {
		t.Errorf("a write that lost a race: %v", err)
	}
	if s.backend.put(ctx, "garbled", []byte("right")) == nil {
		t.Error("an object was changed on its way, and stored")
	}
}

func TestASilentServerIsGivenUpOn(t *testing.T) {
	t.Parallel()
	s := open(t, throughProxy(t, func(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }))
	b := s.backend.(*bucket)
	b.stallTimeout, b.retryFor = 50*time.Millisecond, time.Millisecond
	_, err := s.List(t.Context())
	wantError(t, err, `bucket "backups"`, "timeout")
}

func TestMistakesAboutTheServerAreNamed(t *testing.T) {
	t.Parallel()
	right := throughProxy(t, func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) })
	for want, spoil := range map[string]func(*runnerapi.Repository){
		CASetting:                  func(c *runnerapi.Repository) { c.CACertificates = "" },
		SecretAccessKeySetting:     func(c *runnerapi.Repository) { c.SecretAccessKey += "x" },
		AccessKeyIDSetting:         func(c *runnerapi.Repository) { c.AccessKeyID += "x" },
		`has no bucket "mistyped"`: func(c *runnerapi.Repository) { c.URL = "s3://mistyped/a" },
	} {
		c := right
		spoil(&c)
		s := open(t, c)
		s.backend.(*bucket).retryFor = 0
		_, err := s.Create(t.Context(), "a", "db")
		for _, err := range append(everyUse(t, s), err) {
			wantError(t, err, want)
		}
	}
}
