package supervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/store"
	"github.com/bellows-vm/bellows/internal/sockets"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// ErrGone means that no supervisor answers, or that it stopped answering.
var ErrGone = errors.New("the VM is not running")

// Client talks to the supervisor of the VM in a directory.
type Client struct {
	Dir store.VMDir
	// UID, unless empty, is that of the only VM that may answer.
	UID types.UID
}

// Watch yields the VM, and again at each change, until it has ended.
func (c Client) Watch(ctx context.Context) iter.Seq2[*v1.VirtualMachine, error] {
	return stream[v1.VirtualMachine](ctx, c, watchPath, nil)
}

// Change changes the VM's spec, and returns the result.
func (c Client) Change(ctx context.Context, how backend.Change) (*v1.VirtualMachine, error) {
	path := autoscalePath
	switch how.(type) {
	case backend.SizeChange:
		path = scalePath
	case Replacement:
		path = replacePath
	case backend.SleepChange:
		path = sleepPath
	case backend.IOLimitsChange:
		path = limitPath
	}
	return c.call(ctx, path, how)
}

func (c Client) call(ctx context.Context, path string, argument any) (*v1.VirtualMachine, error) {
	for vm, err := range stream[v1.VirtualMachine](ctx, c, path, argument) {
		return vm, err
	}
	return nil, ErrGone
}

// Migrate starts a migration and yields it at each change. Leaving the loop cancels it.
func (c Client) Migrate(
	ctx context.Context, m *v1.VirtualMachineMigration,
) iter.Seq2[*v1.VirtualMachineMigration, error] {
	return stream[v1.VirtualMachineMigration](ctx, c, migratePath, m)
}

// Stop starts a clean shutdown of the VM, or with force powers it off.
func (c Client) Stop(ctx context.Context, force bool) error {
	path := stopPath
	if force {
		path = powerOffPath
	}
	body, err := c.post(ctx, path, nil)
	if err != nil {
		return err
	}
	return body.Close()
}

func (c Client) post(ctx context.Context, path string, argument any) (io.ReadCloser, error) {
	var data []byte
	if argument != nil {
		var err error
		data, err = json.Marshal(argument)
		if err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://supervisor"+path, bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	request.Header.Set(uidHeader, string(c.UID))
	transport := &http.Transport{DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return sockets.DialUnix(ctx, c.Dir.Socket())
		}}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), ErrGone)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusNotFound:
		return nil, errors.New("the VM was started by an earlier release that does not support this command: " +
			"stop it and start it again")
	case http.StatusGone:
		return nil, ErrGone
	default:
		why, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s", bytes.TrimSpace(why))
	}
}

func stream[T any](ctx context.Context, c Client, path string, argument any) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		body, err := c.post(ctx, path, argument)
		if err != nil {
			yield(nil, err)
			return
		}
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			object := new(T)
			if err := decoder.Decode(object); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(nil, cmp.Or(context.Cause(ctx), ErrGone))
				return
			}
			if !yield(object, nil) {
				return
			}
		}
	}
}
