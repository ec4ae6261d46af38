package report

import "testing"

func TestMergeReplacesOnlyTheRowsThatWereMeasured(t *testing.T) {
	row := func(id string, ms float64) Row { return Compare(Metric{ID: id}, []float64{ms}, []float64{1}) }
	earlier := Report{
		Environment: Environment{Bellows: "v1"}, Rows: []Row{row("b", 1), row("b", 2), row("c", 3)}, Traces: "kept",
	}
	later := Report{Environment: Environment{Bellows: "v2"}, Rows: []Row{row("a", 4), row("b", 5)}}
	got, err := earlier.Merge(later, []string{"a", "b", "c"})
	if err != nil || len(got.Rows) != 3 || got.Traces != "kept" || got.Environment.Bellows != "v1 and v2" {
		t.Fatalf("got %+v, %v", got, err)
	}
	for i, want := range []float64{4, 5, 3} {
		if got.Rows[i].Ratio != want {
			t.Errorf("row %d has %g, want %g", i, got.Rows[i].Ratio, want)
		}
	}
	later.Environment.Accelerator = "kvm"
	if _, err := earlier.Merge(later, nil); err == nil {
		t.Error("rows from two machines were merged")
	}
}

func TestMergeRefusesAClusterWithAnotherAccelerator(t *testing.T) {
	kvm := Report{Environment: Environment{Accelerator: "kvm"}, Cluster: []ClusterRow{{ID: "apply"}}}
	emulated := kvm
	emulated.ClusterAccelerator = "tcg"
	_, err := kvm.Merge(emulated, nil)
	if err == nil {
		t.Error("a cluster's rows from two accelerators were merged")
	}
	got, err := Report{Environment: kvm.Environment, Rows: []Row{{}}}.Merge(emulated, nil)
	if err != nil || got.ClusterAccelerator != "tcg" {
		t.Errorf("got %+v, %v", got, err)
	}
}
