package cluster

import "time"

// Options vary a cluster. The zero value is two nodes that manage their cgroups themselves.
type Options struct {
	// OneNode leaves "n2" out.
	OneNode bool
	// Systemd gives each node a systemd of its own as its first process, through which the kubelet
	// and containerd make their cgroups. The host must have systemd and cgroup v2.
	Systemd bool
	// Slowdown multiplies the timeouts, for a host that is emulated.
	Slowdown int
}

// Timeout returns how long to allow for what may take that long on an ordinary host.
func (c *Cluster) Timeout(usual time.Duration) time.Duration {
	return usual * time.Duration(max(c.state.Options.Slowdown, 1))
}

func (c *Cluster) nodes() []machine {
	if c.state.Options.OneNode {
		return allNodes[:1]
	}
	return allNodes
}

func (c *Cluster) machines() []machine { return append([]machine{controlPlane}, c.nodes()...) }
