package report

import "testing"

func TestClusterAimIsThePartsAndAMargin(t *testing.T) {
	r := Report{Environment: Environment{Accelerator: "kvm"}, ClusterAccelerator: "tcg", Cluster: []ClusterRow{
		Budget("apply", "Apply", []float64{2400, 2600}, 500, Part{Title: "pod", Series: NewSeries([]float64{1200})},
			Part{Title: "boot", Series: NewSeries([]float64{800})}),
		Budget("patch", "Patch", []float64{1001}, 1000),
	}}
	want := `| On a cluster, median (p95), TCG | Bellows        | Baseline                              | Aim            |
|---------------------------------|----------------|---------------------------------------|----------------|
| Apply                           | 2500 ms (2600) | pod 1200 ms (1200), boot 800 ms (800) | 2500 ms met    |
| Patch                           | 1001 ms (1001) |                                       | 1000 ms missed |
`
	if got := r.clusterTable(); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
