package supervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"syscall"
	"time"

	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bellows-vm/bellows/cli/internal/hostnet"
	"github.com/bellows-vm/bellows/internal/driver"
	"github.com/bellows-vm/bellows/internal/failpoint"
	"github.com/bellows-vm/bellows/internal/translate"
	"github.com/bellows-vm/bellows/internal/watch"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// listenTimeout bounds the wait for a new runner to be ready for the VM.
	listenTimeout = 30 * time.Second
	// figuresTimeout bounds the wait for a source's last figures, once the target runs.
	figuresTimeout = 2 * time.Second
)

// migration is a request to move the VM to a new runner, and how far that has come.
type migration struct {
	// object is replaced, never changed.
	object watch.Value[*v1.VirtualMachineMigration]
	giveUp watch.Value[*runnerapi.Problem]

	target   *runner
	incoming runnerapi.Incoming
	// outgoing is set once the source has been told to send.
	outgoing *runnerapi.Outgoing
	deadline *time.Timer
}

func (m *migration) edit(change func(*v1.VirtualMachineMigration)) {
	object := m.object.Get().DeepCopy()
	change(object)
	m.object.Set(object)
}

func (m *migration) setPhase(phase v1.MigrationPhase, reason, message string) {
	m.edit(func(o *v1.VirtualMachineMigration) { translate.MigrationPhase(o, phase, reason, message, metav1.Now()) })
}

func (s *supervisor) giveUp(m *migration, why *runnerapi.Problem) {
	m.giveUp.Update(func(p **runnerapi.Problem) { *p = cmp.Or(*p, why) })
	s.poke()
}

func (b *boot) begin(m *migration) {
	switch {
	case b.moving != nil:
		m.setPhase(v1.MigrationFailed, "AlreadyMigrating", "the VM is being migrated already")
		return
	case !slices.Contains([]runnerapi.Phase{runnerapi.Running, runnerapi.Sleeping}, b.current.observed.Get().Phase):
		m.setPhase(v1.MigrationFailed, "NotRunning", "the VM is not running")
		return
	}
	b.lastNumber++
	var err error
	m.target, err = b.startRunner(b.lastNumber)
	if err != nil {
		m.setPhase(v1.MigrationFailed, "TargetFailed", err.Error())
		return
	}
	m.incoming = runnerapi.Incoming{ID: rand.Text(), Secret: []byte(rand.Text())}
	m.deadline = time.AfterFunc(listenTimeout, func() {
		b.giveUp(m,
			&runnerapi.Problem{Reason: "TargetLate", Message: fmt.Sprintf("the target was not ready within %s", listenTimeout)})
	})
	was := b.vm.Get().Status
	m.edit(func(o *v1.VirtualMachineMigration) {
		s := &o.Status
		s.SourcePodName, s.SourcePodIP, s.SourceNode = was.PodName, was.PodIP, was.Node
		s.TargetPodName, s.TargetPodIP, s.TargetNode = b.Dir.RunnerName(m.target.number), hostnet.PodAddress(m.target.number).
			String(), was.Node
	})
	m.setPhase(v1.MigrationPending, "WaitingForTarget", "the target is starting")
	b.moving = m
}

// advance takes the migration's next step.
func (b *boot) advance() {
	m := b.moving
	source, target := b.desired(), b.desired()
	if source.Stop && m.giveUp.Get() == nil {
		b.giveUp(m, &runnerapi.Problem{Reason: runnerapi.ReasonCancelled, Message: "the VM is being stopped"})
	}
	view := driver.MigrationView{
		ID: m.incoming.ID, Source: b.current.observed.Get(), Target: m.target.observed.Get(), Sent: m.outgoing != nil,
		GiveUp: m.giveUp.Get(),
	}
	m.noteFigures(view.Source)
	decision := driver.DecideMigration(view)
	switch decision.Action {
	case driver.Switch:
		b.switchOver(decision.Problem)
		return
	case driver.Abandon:
		b.abandon(decision.Problem)
		return
	case driver.Send, driver.Cancel:
		if m.outgoing == nil {
			m.deadline.Stop()
			// The source has a deadline too, which starts only once any resize is over.
			timeout := time.Duration(m.object.Get().Spec.CompletionTimeout) * time.Second
			m.deadline = time.AfterFunc(timeout, func() { b.giveUp(m, runnerapi.TimedOut(timeout)) })
			address := netip.AddrPortFrom(hostnet.PodAddress(m.target.number), view.Target.Migration.Port)
			m.outgoing = translate.Outgoing(&m.object.Get().Spec, m.incoming, address)
			m.setPhase(v1.MigrationRunning, "Transferring", "the source will send the VM once any resize is over")
		}
		m.outgoing.Cancel = decision.Action == driver.Cancel
	case driver.Relay:
		m.incoming.Committed = true
	case driver.Wait:
		if view.Source.Result != nil {
			time.AfterFunc(driver.LastWord, func() { b.giveUp(m, &runnerapi.Problem{}) })
		}
	}
	// A stop waits for the outcome, which says whom to stop.
	source.Stop, target.Stop, target.Incoming = false, false, new(m.incoming)
	if m.outgoing != nil {
		source.Outgoing = new(*m.outgoing)
	}
	b.current.link.Desire(source)
	m.target.link.Desire(target)
}

func (m *migration) noteFigures(source runnerapi.Observed) {
	if figures := source.MigrationOf(m.incoming.ID); figures.Step != "" {
		m.edit(func(o *v1.VirtualMachineMigration) { o.Status.Info = translate.MigrationInfo(figures) })
	}
}

func (b *boot) switchOver(problem *runnerapi.Problem) {
	failpoint.At("switching")
	m, source := b.moving, b.current
	b.current, b.moving = m.target, nil
	m.deadline.Stop()
	if problem != nil {
		// Whether the target got as far as naming its disk is for Settle to find.
		b.end(source)
		m.setPhase(v1.MigrationFailed, problem.Reason, problem.Message)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), figuresTimeout)
	defer cancel()
	// Whoever hears of the success must find the target's name in the VM's status.
	arrived, _ := b.current.observed.WaitFor(ctx, func(o runnerapi.Observed) bool {
		return o.Phase != runnerapi.Receiving
	})
	b.report(arrived)
	last, _ := source.observed.WaitFor(ctx, func(o runnerapi.Observed) bool {
		return o.Result != nil || o.MigrationOf(m.incoming.ID).Step == runnerapi.StepCompleted
	})
	m.noteFigures(last)
	// Nobody needs to wait while the source's QEMU gives its memory back.
	m.setPhase(v1.MigrationSucceeded, "Completed", "the VM runs on the target")
	b.retire(source)
}

func (b *boot) abandon(problem *runnerapi.Problem) {
	m := b.moving
	b.moving = nil
	m.deadline.Stop()
	b.log.Warn("a migration failed", zap.Error(problem))
	if o := b.current.observed.Get(); o.Result == nil {
		b.retire(m.target)
		b.report(o)
	} else {
		// A source that died may have committed first, so the target's directory stays for Settle.
		b.end(m.target)
	}
	m.setPhase(v1.MigrationFailed, problem.Reason, problem.Message)
}

// retire ends a runner that does not have the VM, and removes its copy of the disk.
func (b *boot) retire(r *runner) {
	r.process.Signal(syscall.SIGTERM)
	// A runner that ends in order passes on the last of the output that it had taken.
	select {
	case <-r.gone:
	case <-time.After(figuresTimeout):
	}
	b.end(r)
	if err := os.RemoveAll(r.dir); err != nil {
		b.log.Warn("cannot remove a runner's directory", zap.Error(err))
	}
}
