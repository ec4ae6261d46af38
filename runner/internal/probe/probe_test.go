package probe

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/guest"
)

func TestHTTP(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a redirect to another host was followed")
	}))
	defer elsewhere.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/ok", func(w http.ResponseWriter, r *http.Request) {
		if r.Host != "db" || r.URL.RawQuery != "a=b" {
			w.WriteHeader(http.StatusBadRequest)
		}
	})
	mux.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		for err := error(nil); err == nil; {
			_, err = fmt.Fprint(w, "\x1b[31mno\n")
		}
	})
	mux.HandleFunc("/silent", func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.Handle("/here", http.RedirectHandler("/missing", http.StatusFound))
	mux.Handle("/loop", http.RedirectHandler("/loop", http.StatusFound))
	mux.Handle("/away",
		http.RedirectHandler(strings.Replace(elsewhere.URL, "127.0.0.1", "localhost", 1), http.StatusFound))

	for _, server := range []*httptest.Server{httptest.NewServer(mux), httptest.NewTLSServer(mux)} {
		defer server.Close()
		at := netip.MustParseAddrPort(server.Listener.Addr().String())
		for path, want := range map[string]string{
			"/ok?a=b": "", "ok?a=b": "", "/away": "", elsewhere.URL + "/ok?a=b": "",
			"/endless": "HTTP status 503", "/here": "HTTP status 404", "/loop": "an error", "/silent": "no answer within 50ms",
		} {
			p := runnerapi.Probe{
				Port: at.Port(), Timeout: 60000,
				HTTP: &runnerapi.HTTPProbe{Path: path, TLS: server.TLS != nil, Headers: http.Header{"Host": {"db"}}},
			}
			if path == "/silent" {
				p.Timeout = 50
			}
			var got Failure
			if f := (Target{Address: at.Addr()}).Check(t.Context(), p); f != nil {
				got = *f
			}
			if got.Cause != want || len(got.Output) > guest.MaxOutput || strings.ContainsAny(got.Output, "\x1b\n") {
				t.Errorf("%s at %s gives %+v, want %q", path, server.URL, got, want)
			}
		}
	}
}
