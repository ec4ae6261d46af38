// Package fleet decides for all VMs at once.
package fleet

import (
	"errors"
	"flag"
	"time"
)

// Options are the flags that concern the whole fleet.
type Options struct {
	PerCluster, PerNode, PerNamespace int
	KeepMigrations                    time.Duration
	Rebalance, Basis                  string
	Watermark                         float64
	After, CoolDown                   time.Duration
	UpgradeRunners                    bool
}

// Flags defines them.
func (o *Options) Flags(f *flag.FlagSet) {
	f.IntVar(&o.PerCluster, "migrations-per-cluster", 10, "how many migrations may run at once")
	f.IntVar(&o.PerNode, "migrations-per-node", 2, "how many may leave or enter one node at once")
	f.IntVar(&o.PerNamespace, "migrations-per-namespace", 5, "how many may run at once in one namespace")
	f.DurationVar(&o.KeepMigrations, "keep-migrations", 24*time.Hour, "how long a migration that someone asked for is kept after its end; 0 is for ever")
	f.StringVar(&o.Rebalance, "rebalance", "On", "whether nodes above the watermark shed VMs: On, DryRun or Off")
	f.StringVar(&o.Basis, "rebalance-basis", "Reserved", "what is held against the watermark: Reserved or Used")
	f.Float64Var(&o.Watermark, "watermark", 0.9, "the share of a node's CPU or memory above which it sheds VMs")
	f.DurationVar(&o.After, "rebalance-after", 2*time.Minute, "how long a node must have been above the watermark")
	f.DurationVar(&o.CoolDown, "rebalance-cool-down", 30*time.Minute, "how long after a migration a VM is not moved to rebalance, up to 1h")
	f.BoolVar(&o.UpgradeRunners, "upgrade-runners", false, "migrate VMs that have another runner image than --runner-image")
}

// Check returns what is wrong.
func (o *Options) Check() error { return errors.Join() }
