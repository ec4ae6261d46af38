package imagetest

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// Registry is an image registry on loopback.
type Registry struct {
	*httptest.Server
	hook atomic.Pointer[func(*http.Request)]
}

// NewRegistry starts a registry, and hides the user's credentials from the test.
func NewRegistry(t testing.TB) *Registry {
	config := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(config, "config.json"), []byte("{}"), 0o600))
	t.Setenv("DOCKER_CONFIG", config)

	r, api := &Registry{}, registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if hook := r.hook.Load(); hook != nil {
			(*hook)(request)
		}
		api.ServeHTTP(w, request)
	}))
	t.Cleanup(r.Close)
	return r
}

// Intercept calls hook before each request is answered.
func (r *Registry) Intercept(hook func(*http.Request)) { r.hook.Store(&hook) }

// Ref returns the full reference for NAME:TAG.
func (r *Registry) Ref(tag string) string { return r.Listener.Addr().String() + "/" + tag }

// Push stores an image or an index, and returns its reference.
func (r *Registry) Push(t testing.TB, tag string, what remote.Taggable) string {
	t.Helper()
	ref, err := name.ParseReference(r.Ref(tag))
	Check(t, err)
	Check(t, remote.Push(ref, what))
	return r.Ref(tag)
}
