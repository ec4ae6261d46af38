package driver_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gorilla/websocket"

	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestLinkRepeatsTheNewestStateOnANewConnection(t *testing.T) {
	accepted := make(chan *websocket.Conn, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := runnerapi.Accept(w, r); err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
			accepted <- conn
		}
	}))
	t.Cleanup(server.Close)
	dial := func(context.Context) (net.Conn, error) { return net.Dial("tcp", server.Listener.Addr().String()) }
	expect := func(conn *websocket.Conn, revision int64) {
		t.Helper()
		var d runnerapi.Desired
		if err := conn.ReadJSON(&d); err != nil || d.Revision != revision {
			t.Fatalf("the runner got revision %d, %v; want %d", d.Revision, err, revision)
		}
	}

	var link driver.Link
	link.Desire(runnerapi.Desired{Revision: 1})
	link.Desire(runnerapi.Desired{Revision: 2})
	events := make(chan string, 2)
	go link.Run(t.Context(), dial, func(o runnerapi.Observed) { events <- string(o.Phase) },
		func(err error) { events <- err.Error() })

	first := <-accepted
	expect(first, 2)
	link.Desire(runnerapi.Desired{Revision: 3})
	expect(first, 3)
	if err := first.WriteJSON(runnerapi.Observed{Phase: runnerapi.Booting}); err != nil {
		t.Fatal(err)
	}
	runnerapi.Close(first, errors.New("dropped"))
	if got := []string{<-events, <-events}; !slices.Equal(got, []string{"Booting", "dropped"}) {
		t.Errorf("the driver heard %q", got)
	}
	second := <-accepted
	t.Cleanup(func() { second.Close() })
	expect(second, 3)
}

func TestAttemptsSlowDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var times []time.Time
		refuse := func(context.Context) (net.Conn, error) { return nil, errors.New("refused") }
		new(driver.Link).Run(ctx, refuse, nil, func(error) { times = append(times, time.Now()) })
		n := len(times)
		if first, last := times[1].Sub(times[0]), times[n-1].Sub(times[n-2]); first != time.Millisecond ||
			last != 5*time.Second {
			t.Errorf("the pauses go from %s to %s", first, last)
		}
	})
}

func TestFinal(t *testing.T) {
	if o := driver.ParseFinalState([]byte(`{"phase":"Moved"}`), "killed"); o.Phase != runnerapi.Moved || o.Result != nil {
		t.Errorf("a runner that moved: %+v", o)
	}
	for written, want := range map[string]string{
		`{"phase":"Ended","result":{"reason":"Stopped","message":"done"}}`: "Stopped: done",

		``:                    "RunnerLost: killed",
		`{"phase":"Moved"`:    "RunnerLost: killed",
		`{"phase":"Ended"}`:   "RunnerLost: killed",
		`{"phase":"Running"}`: "RunnerLost: killed",
	} {
		if o := driver.ParseFinalState([]byte(written), "killed"); o.Phase != runnerapi.Ended ||
			o.Result.Reason+": "+o.Result.Message != want {
			t.Errorf("%s: got %s, %+v", written, o.Phase, o.Result)
		}
	}
}
