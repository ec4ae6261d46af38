package metrics

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/runner/internal/network"
)

func TestEachScrapeReadsTheCounters(t *testing.T) {
	traffic := network.Traffic{Interface: "eth0", Sent: 7}
	handler := Handler(func() ([]network.Traffic, error) {
		traffic.Received += 100
		return []network.Traffic{traffic}, nil
	})
	for _, want := range []string{`receive_bytes_total{interface="eth0"} 100`, `receive_bytes_total{interface="eth0"} 200`, `transmit_bytes_total{interface="eth0"} 7`} {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, Path, nil))
		if !strings.Contains(response.Body.String(), "bellows_vm_network_"+want+"\n") {
			t.Errorf("%s is not in:\n%s", want, response.Body)
		}
	}
}
