package runnerapi_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// connect returns both ends of a connection. A runner sees offered, if that is set, in place
// of the versions that the driver offers.
func connect(t *testing.T, offered string) (driver, runner *websocket.Conn, err error) {
	t.Helper()
	accepted := make(chan *websocket.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if offered != "" {
			r.Header.Set("Sec-WebSocket-Protocol", offered)
		}
		conn, _ := runnerapi.Accept(w, r)
		accepted <- conn
	}))
	t.Cleanup(server.Close)
	dial := runnerapi.Dialer(func(context.Context) (net.Conn, error) {
		return net.Dial("tcp", server.Listener.Addr().String())
	})
	driver, err = dial.Dial(t.Context(), runnerapi.ControlPath)
	if err != nil {
		return nil, nil, err
	}
	runner = <-accepted
	t.Cleanup(func() {
		driver.Close()
		runner.Close()
	})
	return driver, runner, nil
}

func mustConnect(t *testing.T, offered string) (driver, runner *websocket.Conn) {
	t.Helper()
	driver, runner, err := connect(t, offered)
	if err != nil {
		t.Fatal(err)
	}
	return driver, runner
}

func TestVersions(t *testing.T) {
	driver, _ := mustConnect(t, "v2.runner.vm.neon.tech, v1.runner.vm.neon.tech")
	if got := driver.Subprotocol(); got != "v1.runner.vm.neon.tech" {
		t.Errorf("the runner chose %q", got)
	}
	_, _, err := connect(t, "v2.runner.vm.neon.tech")
	want := `no protocol version in common: the runner speaks ["v1.runner.vm.neon.tech"], ` +
		`the client ["v2.runner.vm.neon.tech"] (426 Upgrade Required)`
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}

func TestBothSidesBoundMessages(t *testing.T) {
	for _, reader := range []string{"runner", "driver"} {
		from, to := mustConnect(t, "")
		if reader == "driver" {
			from, to = to, from
		}
		go func() {
			_ = from.WriteMessage(websocket.BinaryMessage, make([]byte, 1<<20))
			_ = from.WriteMessage(websocket.BinaryMessage, make([]byte, 1<<20+1))
		}()
		if _, data, err := to.ReadMessage(); err != nil || len(data) != 1<<20 {
			t.Errorf("the %s read %d bytes, %v", reader, len(data), err)
		}
		if _, _, err := to.ReadMessage(); !errors.Is(err, websocket.ErrReadLimit) {
			t.Errorf("the %s, beyond the limit: %v", reader, err)
		}
	}
}

func TestCloseCarriesItsCause(t *testing.T) {
	for want, cause := range map[string]error{
		"":                      nil,
		"the VM has moved":      errors.New("the VM has moved"),
		strings.Repeat("é", 61): errors.New(strings.Repeat("é", 100)),
	} {
		driver, runner := mustConnect(t, "")
		if _, err := io.WriteString(runnerapi.Bytes(runner), "last words"); err != nil {
			t.Fatal(err)
		}
		runnerapi.Close(runner, cause)
		data, err := io.ReadAll(runnerapi.Bytes(driver))
		got := ""
		if err != nil {
			got = err.Error()
		}
		if string(data) != "last words" || got != want {
			t.Errorf("read %q and the cause %q, want the cause %q", data, got, want)
		}
	}
}

func TestFreePortAvoidsTheGuestsTCPPorts(t *testing.T) {
	n := runnerapi.Network{Ports: []runnerapi.Port{{Number: 101}, {Number: 100}, {Number: 102, UDP: true}}}
	if got := n.FreePort(100); got != 102 {
		t.Errorf("got %d", got)
	}
}
