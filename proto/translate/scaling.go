package translate

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func autoscalingStatus(s *runnerapi.Scaling) *v1.AutoscalingStatus {
	if s == nil {
		return nil
	}
	status := &v1.AutoscalingStatus{Needed: size(s.Needed), Granted: size(s.Granted)}
	if d := s.Latest; d != nil {
		// The API keeps whole seconds, and a status that is read back must compare equal.
		status.LastDecision = &v1.ScalingDecision{
			Time: metav1.NewTime(d.Decided.Truncate(time.Second)), From: size(d.From), To: size(d.To), Reason: d.Reason, Message: d.Message,
		}
		if d.Failure != nil {
			status.LastDecision.Failure = d.Failure.Message
		}
	}
	return status
}

func size(s runnerapi.Size) v1.Size {
	return v1.Size{CPUs: v1.CPU(s.CPU), Memory: v1.Quantity(s.Memory)}
}
