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
	status := &v1.AutoscalingStatus{Needed: APISize(s.Needed), Granted: APISize(s.Granted)}
	if d := s.Latest; d != nil {
		// The API keeps whole seconds, and a status that is read back must compare equal.
		status.LastDecision = &v1.ScalingDecision{
			Time: metav1.NewTime(d.Decided.Truncate(time.Second)), From: APISize(d.From), To: APISize(d.To),
			Reason: d.Reason, Message: d.Message,
		}
		if d.Failure != nil {
			status.LastDecision.Failure = d.Failure.Message
		}
	}
	return status
}

// APISize returns a size in the API's type.
func APISize(s runnerapi.Size) v1.Size {
	return v1.Size{CPUs: v1.CPU(s.CPU), Memory: v1.Quantity(s.Memory)}
}

// RunnerSize undoes APISize.
func RunnerSize(s v1.Size) runnerapi.Size {
	return runnerapi.Size{CPU: s.CPUs.Milli(), Memory: s.Bytes()}
}
