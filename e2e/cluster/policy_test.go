//go:build e2e

package cluster_test

import (
	"fmt"
	"testing"

	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func canaryPolicy(period, memory string) string {
	return fmt.Sprintf(`{apiVersion: vm.neon.tech/v1, kind: ScalingPolicy, metadata: {name: web}, spec: {
  selector: {matchLabels: {tier: web}}, mode: Canary, observationPeriod: %s,
  autoscaling: {cpu: {min: 0.5, max: 1}, memory: {max: %s}}}}`, period, memory)
}

func (s *namespace) awaitPolicy(phase v1.PolicyPhase, applied int32) (p *v1.ScalingPolicy) {
	s.Helper()
	s.await(fmt.Sprintf("the policy to be in phase %s with %d applied", phase, applied), func() bool {
		p = &v1.ScalingPolicy{}
		return s.get("web", p) && p.Status.ObservedGeneration == p.Generation && p.Status.Phase == phase &&
			p.Status.Applied == applied
	})
	return p
}

func TestACanaryWithAnOOMKillIsRevertedAndNotPromoted(t *testing.T) {
	s := newParallelNamespace(t)
	s.apply(smallVM("a", lowCPURequest) + "---" + smallVM("b", lowCPURequest))
	if _, err := s.try(canaryPolicy("0s", "1Gi"), "apply", "-f", "-"); err == nil {
		t.Fatal("a policy with no time to observe was accepted")
	} else {
		s.wantContains("the refusal", err.Error(), "spec.observationPeriod")
	}
	s.awaitSettled("a")
	s.awaitSettled("b")

	// That is one slot, so the canary cannot grow.
	s.apply(canaryPolicy("1h", "300Mi"))
	var canary, other string
	s.await("a canary to scale itself", func() bool {
		for _, pair := range [][2]string{{"a", "b"}, {"b", "a"}} {
			if vm := (&v1.VirtualMachine{}); s.get(pair[0], vm) && vm.Status.Autoscaling != nil {
				canary, other = pair[0], pair[1]
			}
		}
		return canary != ""
	})
	s.awaitPolicy(v1.PolicyInCanary, 1)
	s.wantContains("explain", s.bellows("explain", canary), "(from 256Mi to 256Mi", "web (Canary)",
		"as a canary", "set by the policy")

	// tail keeps all of a line, and this one has no end.
	_, _ = s.tryBellows("exec", canary, "--", "sh", "-c", "echo 1000 >/proc/self/oom_score_adj; exec tail /dev/zero")
	s.wantContains("the policy's message", s.awaitPolicy(v1.PolicyReverted, 0).Status.Message,
		"canary "+canary+" had an OOM kill")
	reverted := s.awaitVM(canary, "the canary to stop scaling itself", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Autoscaling == nil
	})
	vmtest.Equal(t, "the canary's restarts and generation",
		fmt.Sprint(reverted.Status.RestartCount, " ", reverted.Generation), "0 1")
	spared := s.awaitVM(other, "the other VM's status to show it", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Policy != nil && vm.Status.Policy.Message == "makes no change, because its canaries were reverted"
	})
	if spared.Status.Policy.ChangeTime != nil {
		t.Errorf("the other VM was changed: %+v", spared.Status.Policy)
	}

	s.apply(canaryPolicy("2s", "1Gi"))
	vmtest.Equal(t, "promoted", s.awaitPolicy(v1.PolicyComplete, 2).Status.Canary.Promoted, true)
	s.awaitVM(other, "the other VM to scale itself", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Autoscaling != nil
	})
	s.wantContains("the events", s.kubectl("get", "events", "-o", "jsonpath={..reason}"),
		"PolicyApplied", "PolicyReverted",
		"CanaryReverted", "CanaryPromoted")

	s.kubectl("delete", "scalingpolicy", "web")
	s.awaitVM(other, "the VM to be released", func(vm *v1.VirtualMachine) bool {
		return vm.Status.Policy == nil && vm.Status.Autoscaling == nil
	})
}
