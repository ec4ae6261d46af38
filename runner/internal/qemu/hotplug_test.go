package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/bellows-vm/bellows/internal/qmp"
	"github.com/bellows-vm/bellows/internal/sockets"
)

// The next resize waits for the ejection, so it must really have been asked for.
func TestAnInterruptedResizeStillAsksForTheRemovalThatItBegan(t *testing.T) {
	ours, theirs, err := sockets.UnixPair()
	if err != nil {
		t.Fatal(err)
	}
	defer theirs.Close()
	defer ours.Close()
	commands := make(chan string, 2)
	go func() {
		fmt.Fprintln(theirs, `{"QMP": {"version": {}, "capabilities": []}}`)
		for in := json.NewDecoder(theirs); ; {
			var c struct {
				Execute string
				ID      json.RawMessage
			}
			err := in.Decode(&c)
			if err != nil {
				return
			}
			commands <- c.Execute
			answer, _ := json.Marshal(map[string]any{"return": struct{}{}, "id": c.ID})
			fmt.Fprintf(theirs, "%s\n", answer)
		}
	}()
	p := &Process{monitor: qmp.New(ours)}
	err = p.monitor.Connect()
	if err != nil {
		t.Fatal(err)
	}
	<-commands
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	err = p.UnplugCPU(ctx, 3)
	if err != nil {
		t.Fatal(err)
	}
	if got := <-commands; got != "device_del" || p.unplugging.Get().core != 3 {
		t.Errorf("QEMU got %q, and the runner waits for %+v", got, p.unplugging.Get())
	}
}
