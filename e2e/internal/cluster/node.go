package cluster

import (
	"bytes"
	_ "embed" // For the configuration that is the same on every node.
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"text/template"
	"time"
)

var (
	//go:embed containerd.toml
	containerdConfig string
	//go:embed kubelet.yaml
	kubeletConfig string
)

// The parts of a CNI configuration that a bridge with local addresses needs.
type (
	cniNetwork struct {
		Version string `json:"cniVersion"`
		Name    string `json:"name"`
		Plugins []any  `json:"plugins"`
	}
	cniTuning struct {
		Type   string            `json:"type"`
		Sysctl map[string]string `json:"sysctl"`
	}
	cniBridge struct {
		Type             string  `json:"type"`
		IsDefaultGateway bool    `json:"isDefaultGateway"`
		HairpinMode      bool    `json:"hairpinMode"`
		IPAM             cniIPAM `json:"ipam"`
	}
	cniIPAM struct {
		Type   string       `json:"type"`
		Subnet netip.Prefix `json:"subnet"`
	}
)

func (s *startup) configureNode(node machine) error {
	// containerd.toml has these paths as the node sees them.
	cni := s.path(node.name, "lib", "cni")
	if err := os.MkdirAll(filepath.Join(cni, "net.d"), 0o755); err != nil {
		return err
	}
	return errors.Join(
		s.writeConfig(s.path(node.name, "containerd.toml"), containerdConfig),
		s.writeConfig(s.path(node.name, "kubelet.yaml"), kubeletConfig),
		os.Symlink(filepath.Dir(s.state.Programs[cniPlugin]), filepath.Join(cni, "bin")),
		writeJSON(filepath.Join(cni, "net.d", "pods.conflist"), podNetwork(node)),
	)
}

// writeConfig fills in a template from the cluster's options.
func (s *startup) writeConfig(path, text string) error {
	var config bytes.Buffer
	err := template.Must(template.New(path).Parse(text)).Execute(&config, struct {
		Systemd        bool
		RuntimeTimeout time.Duration
	}{s.state.Options.Systemd, s.Timeout(2 * time.Minute)})
	if err != nil {
		return err
	}
	return os.WriteFile(path, config.Bytes(), 0o644)
}

func podNetwork(node machine) cniNetwork {
	plugins := []any{cniBridge{
		Type: "bridge", IsDefaultGateway: true, HairpinMode: true, IPAM: cniIPAM{Type: "host-local", Subnet: node.pods},
	}}
	if exists("/proc/sys/net/ipv6") {
		// A pod has the address that it was given, and no other.
		plugins = append(plugins,
			cniTuning{Type: "tuning", Sysctl: map[string]string{"net.ipv6.conf.eth0.disable_ipv6": "1"}})
	}
	return cniNetwork{Version: "1.0.0", Name: "pods", Plugins: plugins}
}

func containerd() daemon {
	return daemon{Name: "containerd", Args: []string{"--config=containerd.toml"}}
}

func kubelet(node machine) daemon {
	return daemon{
		Name: "kubelet", Args: []string{"--config=kubelet.yaml", "--kubeconfig=" + kubeconfigFile,
			"--node-ip=" + node.address.String(), "-v=2"},
	}
}

func kubeProxy() daemon {
	return daemon{Name: "kube-proxy", Args: []string{
		"--kubeconfig=" + proxyKubeconfigFile,
		"--proxy-mode=nftables",
		"--cluster-cidr=" + podRange.String(),
		// Without br_netfilter, which is the host's to load, an answer from a pod on the same
		// bridge would miss the rule that gives it the Service's address.
		"--masquerade-all=" + strconv.FormatBool(!exists("/proc/sys/net/bridge")),
		// Zeroes leave the host's settings alone.
		"--oom-score-adj=0",
		"--conntrack-max-per-core=0",
		"--conntrack-tcp-timeout-established=0",
		"--conntrack-tcp-timeout-close-wait=0",
	}}
}
