package store

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	recordFile = "vm.json"
	// formatVersion covers the whole directory.
	formatVersion = 1
)

// Record is a VM and how this host runs it.
type Record struct {
	FormatVersion int                `json:"formatVersion"`
	VM            *v1.VirtualMachine `json:"vm"`
	Publish       []Publication      `json:"publish,omitempty"`
	// Outbound lets the guest open connections through the host.
	Outbound bool `json:"outbound,omitempty"`
	// DisposableRoot means that the root disk has no data of a VOLUME that should outlive the VM.
	DisposableRoot bool `json:"disposableRoot,omitempty"`
}

// Publication makes a port of the guest reachable on 127.0.0.1.
type Publication struct {
	// Host is zero for any free port.
	Host  uint16 `json:"host"`
	Guest uint16 `json:"guest"`
	UDP   bool   `json:"udp,omitempty"`
}

// SameGuestPort reports whether both publish the same port of the guest.
func (p Publication) SameGuestPort(o Publication) bool { return p.Guest == o.Guest && p.UDP == o.UDP }

// Protocol returns tcp or udp.
func (p Publication) Protocol() string {
	if p.UDP {
		return "udp"
	}
	return "tcp"
}

func (p Publication) String() string {
	return fmt.Sprintf("127.0.0.1:%d->%d/%s", p.Host, p.Guest, p.Protocol())
}

// Load reads the record.
func (d VMDir) Load() (Record, error) {
	data, err := os.ReadFile(d.path(recordFile))
	if err != nil {
		return Record{}, err
	}
	var r Record
	err = json.Unmarshal(data, &r)
	switch {
	case r.FormatVersion > formatVersion:
		return Record{}, fmt.Errorf("VM %q has format %d, and this release reads up to %d: upgrade Bellows",
			d.Name(), r.FormatVersion, formatVersion)
	case err != nil:
		return Record{}, fmt.Errorf("%s is damaged: %w", d.path(recordFile), err)
	case r.VM == nil:
		return Record{}, fmt.Errorf("%s is damaged: it holds no VM", d.path(recordFile))
	}
	r.VM.Default()
	r.Annotate(r.VM)
	return r, nil
}

// Save replaces the record. The caller holds the lock.
func (d VMDir) Save(r Record) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	return atomicfile.Write(d.path(recordFile), data, 0o600)
}

func (r Record) encode() ([]byte, error) {
	r.FormatVersion = formatVersion
	data, err := json.MarshalIndent(r, "", "  ")
	return append(data, '\n'), err
}
