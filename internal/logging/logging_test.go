package logging_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/logging"
)

func TestAHandlersPanicIsLoggedAndNothingElse(t *testing.T) {
	var out strings.Builder
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oops") }))
	server.Config.ErrorLog = logging.HandlerPanics(&out)
	server.Start()
	server.Config.ErrorLog.Print("http: TLS handshake error")
	if response, err := server.Client().Get(server.URL); err == nil {
		response.Body.Close()
		t.Error("the request succeeded")
	}
	server.Close()
	if got := out.String(); !strings.Contains(got, "oops") || !strings.Contains(got, "logging_test.go:") ||
		strings.Contains(got, "handshake") {
		t.Errorf("the log is:\n%s", got)
	}
}
