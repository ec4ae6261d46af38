package product

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// supervisor resizes a VM as the bellows command does, but with its watch already open.
type supervisor struct {
	transport *http.Transport
	watch     *json.Decoder
	endWatch  context.CancelFunc
	slot      units.Bytes
}

// change is a request to resize. A zero leaves that resource as it is.
type change struct {
	CPUs        int   `json:"cpus,omitempty"`
	MemorySlots int32 `json:"memorySlots,omitempty"`
}

func dialSupervisor(ctx context.Context, socket string) (*supervisor, error) {
	s := &supervisor{transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return sockets.DialUnix(ctx, socket)
	}}}
	// The watch lasts as long as the VM.
	watching, cancel := context.WithCancel(context.WithoutCancel(ctx))
	s.endWatch = cancel
	defer context.AfterFunc(ctx, cancel)()
	var object v1.VirtualMachine
	body, err := s.post(watching, "/v1/watch", nil)
	if err == nil {
		s.watch = json.NewDecoder(body)
		err = s.watch.Decode(&object)
	}
	if err != nil {
		s.close()
		return nil, fmt.Errorf("watch the VM: %w", err)
	}
	s.slot = object.Spec.Guest.Memory(1)
	return s, nil
}

func (s *supervisor) post(ctx context.Context, path string, argument any) (io.ReadCloser, error) {
	data, err := json.Marshal(argument)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://supervisor"+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		why, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("the supervisor refused %s: %s", path, bytes.TrimSpace(why))
	}
	return response.Body, nil
}

// scale returns when the guest has confirmed the change.
func (s *supervisor) scale(ctx context.Context, c change) error {
	defer context.AfterFunc(ctx, s.endWatch)()
	body, err := s.post(ctx, "/v1/scale", c)
	if err != nil {
		return err
	}
	defer body.Close()
	var asked v1.VirtualMachine
	if err := json.NewDecoder(body).Decode(&asked); err != nil {
		return err
	}
	for want := &asked.Spec.Guest; ; {
		var now v1.VirtualMachine
		if err := s.watch.Decode(&now); err != nil {
			return fmt.Errorf("watch the VM: %w", err)
		}
		if now.Status.ObservedGeneration < asked.Generation {
			continue
		}
		if now.Status.CPUs != want.CPUs.Use {
			return fmt.Errorf("the VM has %s CPUs, and should have %s", now.Status.CPUs, want.CPUs.Use)
		}
		return checkMemory(&now, want.Memory(want.MemorySlots.Use))
	}
}

func (s *supervisor) close() {
	s.endWatch()
	s.transport.CloseIdleConnections()
}
