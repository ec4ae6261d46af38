package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/bellows-vm/bellows/internal/subprocess"
)

const standalonePort = "6443"

// APIServer is etcd and kube-apiserver alone, as children of this process. It needs no root.
// Its ports on 127.0.0.1 are fixed, so the caller must have a network namespace of its own.
type APIServer struct {
	// Admin is the administrator's client configuration, with no rate limit.
	Admin *rest.Config

	dir       string
	programs  programs
	issuer    issuer
	processes []*subprocess.Process
}

// FetchKubernetes downloads Kubernetes if it is missing. Call it before entering an isolated network.
func FetchKubernetes(ctx context.Context, progress io.Writer) error {
	_, err := findPrograms(ctx, progress)
	return err
}

// StartAPIServer returns once the server is ready. Its state and logs are in dir, which is the caller's
// to remove. The flags are added to kube-apiserver's.
func StartAPIServer(ctx context.Context, dir string, flags ...string) (_ *APIServer, err error) {
	a := &APIServer{dir: dir}
	a.programs, err = findPrograms(ctx, io.Discard)
	if err != nil {
		return nil, err
	}
	if err := a.issueCredentials(); err != nil {
		return nil, err
	}
	server := daemon{Name: "kube-apiserver", Args: slices.Concat(apiServerFlags(), flags, []string{
		"--advertise-address=127.0.0.1", "--bind-address=127.0.0.1", "--secure-port=" + standalonePort,
		// An endpoint may not be on loopback.
		"--endpoint-reconciler-type=none",
	})}
	err = errors.Join(a.start(etcd("etcd")), a.start(server))
	if err == nil {
		err = a.awaitReady(ctx)
	}
	if err != nil {
		a.Stop()
		return nil, fmt.Errorf("start the API server: %w", err)
	}
	return a, nil
}

// Stop kills both processes.
func (a *APIServer) Stop() {
	for _, p := range slices.Backward(a.processes) {
		p.Kill()
	}
}

// Kubeconfig writes a kubeconfig for that user, and returns its path.
func (a *APIServer) Kubeconfig(user, group string) (string, error) {
	id, path := a.issuer.issue(user, group, nil), filepath.Join(a.dir, user+".kubeconfig")
	return path, errors.Join(a.issuer.err, writeJSON(path, a.issuer.kubeconfig("127.0.0.1:"+standalonePort, id)))
}

func (a *APIServer) issueCredentials() error {
	i := &a.issuer
	i.createCA()
	own := i.issue("control-plane", "system:masters", nil, net.IPv4(127, 0, 0, 1))
	tokens := i.issue("service-accounts", "", nil)
	admin, err := a.Kubeconfig("admin", "system:masters")
	for name, data := range map[string][]byte{
		caFile: i.ca.certPEM, certFile: own.certPEM, keyFile: own.keyPEM, tokenKeyFile: tokens.keyPEM,
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(a.dir, name), data, 0o600))
	}
	if err != nil {
		return err
	}
	a.Admin, err = clientcmd.BuildConfigFromFlags("", admin)
	if err == nil {
		a.Admin.QPS = -1
	}
	return err
}

func (a *APIServer) start(d daemon) error {
	log, err := os.Create(filepath.Join(a.dir, d.Name+".log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(a.programs[d.Name], d.Args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = a.dir, log, log
	// They trade memory for CPU, which they share with whatever is measured.
	cmd.Env = append(os.Environ(), "GOGC=400", "GOMEMLIMIT=6GiB")
	p, err := subprocess.Start(cmd, nil)
	if err == nil {
		a.processes = append(a.processes, p)
	}
	return err
}

func (a *APIServer) awaitReady(ctx context.Context) error {
	api, err := rest.HTTPClientFor(a.Admin)
	if err != nil {
		return err
	}
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(context.Context) (bool, error) {
		for _, p := range a.processes {
			select {
			case <-p.Done():
				return false, fmt.Errorf("kube-apiserver or etcd exited: %w", p.Wait())
			default:
			}
		}
		response, err := api.Get(a.Admin.Host + "/readyz")
		if err != nil {
			return false, nil
		}
		return response.StatusCode == http.StatusOK, response.Body.Close()
	})
}
