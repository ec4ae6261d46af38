package report

import "testing"

//nolint:lll // The expected text has long lines.
func TestScalingRowsHoldEachAim(t *testing.T) {
	r := Report{Environment: Environment{Accelerator: "kvm"}, Scaling: []ScalingRow{
		Judge(Reaction{Title: "Ramp", MedianAim: 150, P99Aim: 150}, countdown(201), 2, []float64{9, 11}),
		Judge(Reaction{Title: "CPU", MedianAim: 1500}, []float64{900, 1000, 4000}, 0, nil),
	}}
	want := `| Autoscaling, median (p99), KVM | Bellows        | Samples               | Bare QEMU's plug | Aim                     |
|--------------------------------|----------------|-----------------------|------------------|-------------------------|
| Ramp                           | 101 ms (199)   | 201, and 2 grew early | 10 ms            | 150 ms met (150 missed) |
| CPU                            | 1000 ms (4000) | 3                     |                  | 1500 ms met             |
`
	if got := r.scalingTable(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if r.Scaling[0].Met || !r.Scaling[1].Met {
		t.Error("a row is met when all of its aims are")
	}
}

func TestTracesAloneNameNoMachine(t *testing.T) {
	if got := (Report{Traces: "as printed\n"}).Table(); got != "as printed\n" {
		t.Errorf("got %q", got)
	}
}
