package local

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/repository"
	"github.com/bellows-vm/bellows/internal/snapstore"
	"github.com/bellows-vm/bellows/internal/translate"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

// configureRepository reads a repository's settings from the environment, and also its URL if that is empty.
func configureRepository(url string) (runnerapi.Repository, error) {
	return repository.Configure(func(name string) string {
		if name == repository.URLSetting && url != "" {
			return url
		}
		return os.Getenv(name)
	})
}

func openRepository(url string) (snapstore.Store, error) {
	config, err := configureRepository(url)
	if err != nil {
		return nil, err
	}
	return repository.New(config)
}

// Backup implements backend.Snapshots.
func (s Snapshots) Backup(
	ctx context.Context, r backend.BackupRequest, p backend.Progress,
) (*v1.VirtualMachineSnapshot, error) {
	config, err := configureRepository(r.Repository)
	if err != nil {
		return nil, err
	}
	kind, err := s.resolve(r.From)
	if err != nil {
		return nil, err
	}
	p("opening the repository", v1.Transfer{})
	if err := repository.Check(ctx, config); errors.Is(err, repository.ErrNoRepository) {
		fmt.Fprintf(s.Notes, "there is no repository at %s, so this backup creates one\n", config.URL)
	} else if err != nil {
		return nil, err
	}
	to, err := repository.New(config)
	if err != nil {
		return nil, err
	}
	vm, open := r.From.Name, func() (*openSnapshot, error) { return s.open(ctx, r.From, !r.Memory, p) }
	if kind == v1.KindVirtualMachineSnapshot {
		from, err := open()
		if err != nil {
			return nil, err
		}
		defer from.close()
		if r.Memory && from.manifest.Memory == nil {
			return nil, fmt.Errorf("snapshot %q has no memory: leave --memory out", r.From.Name)
		}
		vm = from.vm.Name
	}
	m, err := backUp(ctx, to, r.Name, vm, open, p)
	if err != nil {
		return nil, locate(err, true)
	}
	return new(translate.StoredSnapshot(snapstore.Entry{Name: r.Name, Manifest: m})), nil
}

// backUp copies a snapshot of a VM to a repository. It calls open only once the repository has accepted the name.
func backUp(
	ctx context.Context, to snapstore.Store, name, vm string, open func() (*openSnapshot, error), p backend.Progress,
) (snapstore.Manifest, error) {
	writer, err := to.Create(ctx, name, vm)
	if err != nil {
		return snapstore.Manifest{}, err
	}
	defer writer.Close()
	from, err := open()
	if err != nil {
		return snapstore.Manifest{}, err
	}
	defer from.close()
	m := from.manifest
	err = snapstore.Copy(ctx, writer, from, &m, counter(p, "sending", m.Data()))
	return m, err
}

// RestoreBackup implements backend.Snapshots.
func (s Snapshots) RestoreBackup(
	ctx context.Context, r backend.RestoreRequest, p backend.Progress,
) (*v1.VirtualMachine, error) {
	backups, err := openRepository(r.Repository)
	if err != nil {
		return nil, err
	}
	backup, err := backups.Open(ctx, r.From)
	if err != nil {
		return nil, locate(err, true)
	}
	defer backup.Close()
	m := backup.Manifest()
	if r.DisksOnly {
		m = m.WithoutMemory()
	}
	record, err := s.restoredRecord(m, r)
	if err == nil {
		err = store.CheckNameFree(s.Home, record.VM.Name)
	}
	if err == nil {
		err = continueSchedule(record.VM, r.Repository)
	}
	if err != nil {
		return nil, err
	}
	request := v1.RestoreFrom{Snapshot: r.From, DisksOnly: r.DisksOnly}
	from, err := s.openTemporary(ctx, request, func(temp snapstore.Dir) error {
		writer, err := temp.Create(ctx, r.From, record.VM.Name)
		if err != nil {
			return err
		}
		defer writer.Close()
		return snapstore.Copy(ctx, writer, backup, &m, counter(p, "fetching", m.Data()))
	})
	if err != nil {
		return nil, fmt.Errorf("VM %q is not restored: %w", record.VM.Name, err)
	}
	defer from.close()
	return s.restoreAsNew(ctx, record, from, r.Sources, p)
}

// continueSchedule sends a restored VM's scheduled backups to the repository that it came from, since the one in its
// spec was named on another host or in a cluster.
func continueSchedule(vm *v1.VirtualMachine, url string) error {
	if vm.Spec.Backup == nil {
		return nil
	}
	config, err := configureRepository(url)
	vm.Spec.Backup.Repository = config.URL
	return err
}
