// Package fleet decides what no one VM can: which VMs leave a hot node, which give way to a
// higher class, and which are moved to a new runner. Each is a small loop over a pure function.
// It only asks for migrations. The queue decides when they run.
package fleet

import (
	"errors"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/bellows-vm/bellows/controller/internal/migration"
)

// The modes of rebalancing, and what it holds against the watermark.
const (
	Enabled  = "Enabled"
	DryRun   = "DryRun"
	Disabled = "Disabled"

	Reserved = "Reserved"
	Used     = "Used"
)

// Options are the flags that concern the whole fleet.
type Options struct {
	Limits           migration.Limits
	KeepMigrations   time.Duration
	Rebalance, Basis string
	Watermark        float64
	After, CoolDown  time.Duration
	UpgradeRunners   bool
}

// Flags defines them.
func (o *Options) Flags(f *flag.FlagSet) {
	f.IntVar(&o.Limits.Cluster, "migrations-per-cluster", 10, "how many migrations may run at once")
	f.IntVar(&o.Limits.Node, "migrations-per-node", 2, "how many may leave or enter one node at once")
	f.IntVar(&o.Limits.Namespace, "migrations-per-namespace", 5, "how many may run at once in one namespace")
	f.DurationVar(&o.KeepMigrations, "keep-migrations", 24*time.Hour,
		"how long a migration that someone asked for is kept after its end; 0 is for ever")
	f.StringVar(&o.Rebalance, "rebalance", Enabled,
		"whether nodes above the watermark shed VMs: Enabled, DryRun or Disabled")
	f.StringVar(&o.Basis, "rebalance-basis", Reserved, "what is held against the watermark: Reserved or Used")
	f.Float64Var(&o.Watermark, "watermark", 0.9, "the share of a node's CPU or memory above which it sheds VMs")
	f.DurationVar(&o.After, "rebalance-after", 2*time.Minute, "how long a node must have been above the watermark")
	f.DurationVar(&o.CoolDown, "rebalance-cool-down", 30*time.Minute,
		"how long after a migration a VM is not moved to rebalance, up to 1h")
	f.BoolVar(&o.UpgradeRunners, "upgrade-runners", false,
		"migrate VMs that have another runner image than --runner-image")
}

// Check returns all that is wrong.
func (o *Options) Check() (err error) {
	need := func(ok bool, flag string, value any, what string) {
		if !ok {
			err = errors.Join(err, fmt.Errorf("--%s is %v, and must be %s", flag, value, what))
		}
	}
	need(o.Limits.Cluster > 0, "migrations-per-cluster", o.Limits.Cluster, "at least 1")
	need(o.Limits.Node > 0, "migrations-per-node", o.Limits.Node, "at least 1")
	need(o.Limits.Namespace > 0, "migrations-per-namespace", o.Limits.Namespace, "at least 1")
	need(o.KeepMigrations >= 0, "keep-migrations", o.KeepMigrations, "0s or more")
	need(slices.Contains([]string{Enabled, DryRun, Disabled}, o.Rebalance), "rebalance", o.Rebalance,
		"Enabled, DryRun or Disabled")
	need(o.Basis == Reserved || o.Basis == Used, "rebalance-basis", o.Basis, "Reserved or Used")
	need(o.Watermark >= 0.1 && o.Watermark <= 1, "watermark", o.Watermark, "from 0.1 to 1")
	need(o.After >= 0, "rebalance-after", o.After, "0s or more")
	need(o.CoolDown >= 0 && o.CoolDown <= migration.Retention, "rebalance-cool-down", o.CoolDown, "from 0s to 1h")
	return err
}
