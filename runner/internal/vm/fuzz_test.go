package vm

import (
	"encoding/json"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/runner/internal/policy"
)

func FuzzADesireThatIsAcceptedKeepsTheVMInItsBounds(f *testing.F) {
	const machine = `"machine":{"min":{"milliCPU":250,"memory":128},` +
		`"max":{"milliCPU":2000,"memory":1024},"memoryStep":128}`
	f.Add([]byte(`{` + machine + `,"size":{"milliCPU":9000,"memory":-1}}`))
	f.Add([]byte(`{` + machine +
		`,"size":{"milliCPU":500,"memory":256},"grant":{"size":{"milliCPU":1,"memory":9999}},"autoscaling":{"headroom":128,` +
		`"cacheTargetPercent":90,"cpu":{"min":250,"max":1000,"step":250,"targetPercent":90},` +
		`"memory":{"min":128,"max":512,"step":128,"targetPercent":75}}}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		var d runnerapi.Desired
		if json.Unmarshal(message, &d) != nil || New(Options{Log: zap.NewNop()}).SetDesired(d) != nil {
			return
		}
		sizes := []runnerapi.Size{bootSize(d, d.Machine)}
		if d.Autoscaling != nil {
			state, _ := policy.Step(policy.New(sizes[0], 0, true),
				policy.Input{Now: time.Second, Settings: *d.Autoscaling, Grant: d.Grant})
			sizes = append(sizes, state.Target())
		}
		for _, size := range sizes {
			if !size.Covers(d.Machine.Min) || !d.Machine.Max.Covers(size) {
				t.Errorf("the size is %+v", size)
			}
		}
	})
}
