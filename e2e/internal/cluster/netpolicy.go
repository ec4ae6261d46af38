package cluster

import (
	"bytes"
	"context"
	_ "embed" // For the DaemonSet.
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/bellows-vm/bellows/internal/cachedir"
	"github.com/bellows-vm/bellows/internal/dirs"
	"github.com/bellows-vm/bellows/internal/fixture"
)

const (
	enforcerName    = "kube-network-policies"
	enforcerVersion = "v0.8.0"
)

//go:embed netpolicy.yaml
var enforcerManifest string

// The enforcer sends packets to its queue with nftables's own expression, which some kernels lack
// (CONFIG_NFT_QUEUE). It is built to use iptables's NFQUEUE target, which leads to the same queue.
const (
	nftQueue = `&expr.Queue{Num: uint16(c.config.QueueID)}
	if c.config.FailOpen {
		queue.Flag = expr.QueueFlagBypass
	}`
	xtQueue   = `&expr.Target{Name: "NFQUEUE", Info: &xt.Unknown{byte(c.config.QueueID), 0, 0, 0, 0, 0, 0, 0}}`
	nftImport = `"github.com/google/nftables/expr"`
	xtImport  = nftImport + `; "github.com/google/nftables/xt"`
)

// EnforceNetworkPolicies runs kube-network-policies on the nodes, until remove is called. The first
// call on a host compiles it, which takes minutes.
func (c *Cluster) EnforceNetworkPolicies(ctx context.Context) (remove func(context.Context) error, err error) {
	program, err := buildEnforcer(ctx)
	if err != nil {
		return nil, fmt.Errorf("build %s: %w", enforcerName, err)
	}
	kubectl := func(ctx context.Context, args ...string) error {
		cmd := c.Kubectl(ctx, args...)
		cmd.Stdin = strings.NewReader(fmt.Sprintf(enforcerManifest, BusyboxImage, program))
		return run(cmd)
	}
	if err := kubectl(ctx, "apply", "-f", "-"); err != nil {
		return nil, err
	}
	remove = func(ctx context.Context) error { return kubectl(ctx, "delete", "--cascade=foreground", "-f", "-") }
	return remove, kubectl(ctx, "-n", "kube-system", "rollout", "status", "daemonset/"+enforcerName, "--timeout=3m")
}

func buildEnforcer(ctx context.Context) (program string, err error) {
	cache, err := dirs.Cache()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "tools", enforcerName+"@"+enforcerVersion)
	err = cachedir.Ensure(ctx, dir, io.Discard, func(d *cachedir.Draft) error {
		if err := fetchEnforcer(ctx, d.Scratch); err != nil {
			return err
		}
		return fixture.Go(ctx, d.Scratch, "build", "-trimpath", "-buildvcs=false", "-o", d.Out+"/enforcer", "./cmd")
	})
	return filepath.Join(dir, "enforcer"), err
}

func fetchEnforcer(ctx context.Context, into string) error {
	var module struct{ Dir, Error string }
	out, err := exec.CommandContext(ctx, "go", "-C", into, "mod", "download",
		"-json", "sigs.k8s.io/"+enforcerName+"@"+enforcerVersion).Output()
	if err := errors.Join(err, json.Unmarshal(out, &module)); err != nil {
		return fmt.Errorf("download the source: %w: %s", err, module.Error)
	}
	if err := os.CopyFS(into, os.DirFS(module.Dir)); err != nil {
		return err
	}
	path := filepath.Join(into, "pkg", "networkpolicy", "controller.go")
	code, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	code = bytes.ReplaceAll(code, []byte(nftQueue), []byte(xtQueue))
	return os.WriteFile(path, bytes.Replace(code, []byte(nftImport), []byte(xtImport), 1), 0o644)
}
