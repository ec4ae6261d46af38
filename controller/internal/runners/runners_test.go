package runners

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/gorilla/websocket"
	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/proto/history"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestUsageReachesListenersAloneAndOutlastsTheVM(t *testing.T) {
	conns := make(chan *websocket.Conn, 1)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if conn, err := runnerapi.Accept(w, r); err == nil {
			conns <- conn
		}
	}))
	defer server.Close()
	set := &Set{TLS: func(types.UID) *tls.Config { return server.Client().Transport.(*http.Transport).TLSClientConfig }}
	var reconciles atomic.Int32
	reports := make(chan Report)
	set.Start(t.Context(), func(types.NamespacedName) { reconciles.Add(1) })
	set.Listen(func(r Report) { reports <- r })
	vm := types.NamespacedName{Name: "db"}
	set.Connect(vm, "vm", "pod", netip.MustParseAddrPort(server.Listener.Addr().String())).
		Desire(runnerapi.Desired{Revision: 7})

	conn := <-conns
	var sampled *history.Use
	say := func(phase runnerapi.Phase, number int64) Report {
		usage := &runnerapi.Usage{Boot: "b", Records: []runnerapi.UsageRecord{{Number: number}}, History: sampled}
		if err := conn.WriteJSON(runnerapi.Observed{Phase: phase, Usage: usage}); err != nil {
			t.Fatal(err)
		}
		return <-reports
	}
	say(runnerapi.Running, 1)
	say(runnerapi.Running, 2)
	receipt := runnerapi.UsageReceipt{Boot: "b", Through: 3}
	say(runnerapi.Running, 3).Acknowledge(receipt)
	if reconciles.Load() != 1 {
		t.Errorf("%d reconciles", reconciles.Load())
	}
	for d := (runnerapi.Desired{}); d.Receipt != receipt; {
		if err := conn.ReadJSON(&d); err != nil || d.Revision != 7 {
			t.Fatalf("%+v: %v", d, err)
		}
	}

	// The first sample ends status.unmeasured, and a quiet VM has no other news to bring that about.
	sampled = &history.Use{}
	say(runnerapi.Running, 3)
	sampled = &history.Use{Watched: 10}
	say(runnerapi.Running, 3)
	// A report comes before its reconcile, so it takes one more to know of the last.
	say(runnerapi.Running, 3)
	if reconciles.Load() != 2 {
		t.Errorf("%d reconciles after two samples, want 2", reconciles.Load())
	}

	set.Retain(vm, func(types.UID) bool { return false })
	if r := say(runnerapi.Ended, 4); r.Last || r.Observed.Usage.Records[0].Number != 4 {
		t.Errorf("after the VM's deletion: %+v", r)
	}
	conn.Close()
	if !(<-reports).Last || len(set.retired) > 0 {
		t.Error("the connection outlasts its runner")
	}
}
