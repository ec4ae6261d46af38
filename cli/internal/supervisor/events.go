package supervisor

import (
	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/cli/internal/events"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// recordEvents adds what a change of the VM means to its history.
func (s *supervisor) recordEvents(before, after *v1.VirtualMachine) {
	happened := events.Between(before, after)
	if s.unrecorded || len(happened) == 0 {
		return
	}
	add := func() {
		if err := s.Dir.AddEvents(happened...); err != nil {
			s.log.Warn("cannot record an event", zap.Error(err))
		}
	}
	if s.incoming == nil {
		add()
		return
	}
	select {
	case <-s.incoming.historyStored:
		add()
	default:
		// The history that is arriving from the other host would replace them.
		go func() {
			<-s.incoming.historyStored
			add()
		}()
	}
}
