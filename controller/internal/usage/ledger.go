// Package usage delivers the runners' records of usage, as metrics and as events over HTTP.
//
// The runners are the store: one forgets a record only when told that the receiver has it. So
// all that the controller itself must keep is what VMs that have ended left undelivered.
package usage

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// maxOrphans is how many records are kept that no runner holds.
	maxOrphans = 10_000
	// linger is how long a settled account is kept, so that a repeat of its records is known as one.
	linger = 5 * time.Minute
)

// statement is some records of one boot.
type statement struct {
	Boot      string `json:"boot"`
	Namespace string `json:"namespace"`
	// Endpoint is empty for a VM whose usage is not pushed.
	Endpoint string                  `json:"endpoint"`
	Records  []runnerapi.UsageRecord `json:"records"`
}

// account is one boot. Its Records are those that wait for delivery.
type account struct {
	statement
	// seen is the highest number so far. A runner's records have no gaps, and begin after one
	// that was delivered, so every record up to seen is delivered or waits.
	seen    int64
	holders map[types.UID]func(runnerapi.UsageReceipt)
	heardAt time.Time
}

func (a *account) acknowledge() {
	receipt := runnerapi.UsageReceipt{Boot: a.Boot, Through: a.seen}
	if len(a.Records) > 0 {
		receipt.Through = a.Records[0].Number - 1
	}
	for _, tell := range a.holders {
		tell(receipt)
	}
}

// ledger is the accounts by boot. It does no I/O.
type ledger map[string]*account

// enter takes records, and returns those that are new. named says that the statement's
// Endpoint is known, which it is not once the VM is gone.
func (l ledger) enter(now time.Time, s statement, named bool) (fresh []runnerapi.UsageRecord) {
	a := l[s.Boot]
	if a == nil {
		a = &account{
			statement: statement{Boot: s.Boot, Namespace: s.Namespace}, holders: map[types.UID]func(runnerapi.UsageReceipt){},
		}
		l[s.Boot] = a
	}
	// Records that wait keep their endpoint, so that an event that is sent again is the same.
	a.heardAt = now
	if named && len(a.Records) == 0 {
		a.Endpoint = s.Endpoint
	}
	for _, r := range s.Records {
		if r.Number > a.seen {
			a.seen, fresh = r.Number, append(fresh, r)
		}
	}
	if a.Endpoint != "" {
		a.Records = append(a.Records, fresh...)
	}
	return fresh
}

// hold notes that the runner in a pod has a boot's records, and gives it its receipt.
func (l ledger) hold(boot string, pod types.UID, tell func(runnerapi.UsageReceipt)) {
	l[boot].holders[pod] = tell
	l[boot].acknowledge()
}

// release notes that it no longer does.
func (l ledger) release(boot string, pod types.UID) { delete(l[boot].holders, pod) }

// waiting returns the statements that have records and pass a test, oldest first.
func (l ledger) waiting(test func(*account) bool) (all []statement) {
	for _, a := range l {
		if len(a.Records) > 0 && test(a) {
			s := a.statement
			s.Records = slices.Clone(s.Records)
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b statement) int {
		return cmp.Or(a.Records[0].Start.Compare(b.Records[0].Start), cmp.Compare(a.Boot, b.Boot))
	})
	return all
}

func (l ledger) undelivered() []statement { return l.waiting(func(*account) bool { return true }) }

// orphans returns what no runner would offer again.
func (l ledger) orphans() []statement {
	return l.waiting(func(a *account) bool { return len(a.holders) == 0 })
}

// settle forgets records, and tells the runners to.
func (l ledger) settle(statements []statement) {
	for _, s := range statements {
		if a := l[s.Boot]; a != nil {
			last := s.Records[len(s.Records)-1].Number
			a.Records = slices.DeleteFunc(a.Records, func(r runnerapi.UsageRecord) bool { return r.Number <= last })
			a.acknowledge()
		}
	}
}

// prune bounds the ledger, and returns how many records it has given up for that.
func (l ledger) prune(now time.Time) (dropped int) {
	orphans := l.orphans()
	for excess := count(orphans) - maxOrphans; dropped < excess; orphans = orphans[1:] {
		// The whole account goes. If its runner is heard of again, it must not get a receipt.
		dropped += len(orphans[0].Records)
		delete(l, orphans[0].Boot)
	}
	for boot, a := range l {
		if len(a.holders) == 0 && len(a.Records) == 0 && now.Sub(a.heardAt) > linger {
			delete(l, boot)
		}
	}
	return dropped
}

func count(statements []statement) (records int) {
	for _, s := range statements {
		records += len(s.Records)
	}
	return records
}
