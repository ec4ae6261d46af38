package main

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestCredentialsComeFromDockersConfiguration(t *testing.T) {
	s, registry := newSandbox(t), it.NewRegistry(t)
	registry.Push(t, "app:1", it.Image(t, v1.Config{}, it.Tar(t, it.File("a", ""))))
	private := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		registry.Config.Handler.ServeHTTP(w, r)
	}))
	defer private.Close()
	host := private.Listener.Addr().String()
	t.Setenv("DOCKER_CONFIG", s.dir)
	s.first("docker-credential-test", `echo '{"Username": "me", "Secret": "secret"}'`)
	args := []string{"--quiet", "--src=" + host + "/app:1", "--file=out", "--size=32M"}

	s.write("config.json", "{}")
	s.expect(s.command(args...), 1, "401")
	s.write("config.json", fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`,
		host, base64.StdEncoding.EncodeToString([]byte("me:secret"))))
	s.expect(s.command(args...), 0, "")
	s.write("config.json", fmt.Sprintf(`{"credHelpers": {%q: "test"}}`, host))
	s.expect(s.command(args...), 0, "")
}
