package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/internal/atomicfile"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const (
	recordFile = "vm.json"
	// formatVersion covers the whole directory.
	formatVersion = 1
)

// Record is the content of vm.json: a VM and its host-specific options.
type Record struct {
	FormatVersion int                `json:"formatVersion"`
	VM            *v1.VirtualMachine `json:"vm"`
	Publish       []Publication      `json:"publish,omitempty"`
	// Outbound lets the guest open connections through the host.
	Outbound bool `json:"outbound,omitempty"`
	// DisposableRoot means that the root disk holds no VOLUME data that should outlive the VM.
	DisposableRoot bool `json:"disposableRoot,omitempty"`
	// OwnVolumes means that all writable volumes were created for this VM, as they are for a branch.
	OwnVolumes bool `json:"ownVolumes,omitempty"`
	// Restore, unless nil, must be done before the VM runs again.
	Restore *Restore `json:"restore,omitempty"`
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

var publicationForm = regexp.MustCompile(`^(?:(?:127\.0\.0\.1:)?([0-9]+):)?([0-9]+)(?i:/(tcp|udp))?$`)

// ParsePublication parses [HOST:]GUEST[/udp].
func ParsePublication(text string) (Publication, error) {
	m := publicationForm.FindStringSubmatch(text)
	if m == nil {
		return Publication{},
			errors.New("expected [HOST:]GUEST[/udp], such as 5432 or 15432:5432; the address is always 127.0.0.1")
	}
	host, err1 := strconv.ParseUint(cmp.Or(m[1], m[2]), 10, 16)
	guest, err2 := strconv.ParseUint(m[2], 10, 16)
	if err1 != nil || err2 != nil || guest == 0 {
		return Publication{}, errors.New("a port is a number from 1 to 65535")
	}
	return Publication{Host: uint16(host), Guest: uint16(guest), UDP: strings.EqualFold(m[3], "udp")}, nil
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
		return Record{}, fmt.Errorf("%s is damaged: it contains no VM", d.path(recordFile))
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

// Edit loads, changes and saves the record. The caller holds the lock.
func (d VMDir) Edit(change func(*Record) error) error {
	record, err := d.Load()
	if err != nil {
		return err
	}
	if err := change(&record); err != nil {
		return err
	}
	return d.Save(record)
}

func (r Record) encode() ([]byte, error) {
	r.FormatVersion = formatVersion
	data, err := json.MarshalIndent(r, "", "  ")
	return append(data, '\n'), err
}

// These annotations record the flags of run that have no field in the spec, so that a VM's manifest recreates it.
const (
	// PublishAnnotation holds the comma-separated values of --publish.
	PublishAnnotation = "vm.neon.tech/publish"
	// OutboundAnnotation is "true" for --outbound.
	OutboundAnnotation = "vm.neon.tech/outbound"
	// RootHasDataAnnotation is only in a snapshot, of a VM that has no DisposableRoot.
	RootHasDataAnnotation = "vm.neon.tech/root-has-data"
)

// FormatPublications returns a value for PublishAnnotation.
func FormatPublications(all []Publication) string {
	var texts []string
	for _, p := range all {
		texts = append(texts, fmt.Sprintf("%d:%d/%s", p.Host, p.Guest, p.Protocol()))
	}
	return strings.Join(texts, ",")
}

// Annotate adds the record's annotations to a VM that lacks them, such as one from an earlier release.
func (r Record) Annotate(vm *v1.VirtualMachine) {
	if r.Outbound {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, OutboundAnnotation, "true")
	}
	renumbered := slices.ContainsFunc(r.Publish, func(p Publication) bool { return p.Host != p.Guest })
	if renumbered && vm.Annotations[PublishAnnotation] == "" {
		metav1.SetMetaDataAnnotation(&vm.ObjectMeta, PublishAnnotation, FormatPublications(r.Publish))
	}
}

const (
	reserveFile = recordFile + ".last"
	// reserveMargin is for the status, and for a spec that grows.
	reserveMargin = 64 << 10
)

// PreallocateFinalRecord preallocates space for SaveLast, so that a VM's exit can be recorded even when the
// disk is full.
func (d VMDir) PreallocateFinalRecord() error {
	record, err := os.ReadFile(d.path(recordFile))
	if err != nil {
		return err
	}
	return os.WriteFile(d.path(reserveFile), make([]byte, len(record)+reserveMargin), 0o600)
}

// SaveLast is like Save, but writes into the space that Reserve allocated.
func (d VMDir) SaveLast(r Record) error {
	data, err := r.encode()
	if err != nil {
		return err
	}
	f, err := os.OpenFile(d.path(reserveFile), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Truncate(int64(len(data))), f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), d.path(recordFile))
	}
	return errors.Join(err, atomicfile.SyncDir(string(d)))
}
