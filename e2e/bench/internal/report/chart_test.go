package report

import (
	"encoding/xml"
	"strings"
	"testing"
)

func TestDrawShowsTheRowsThatHaveAnAim(t *testing.T) {
	svg, err := Draw(Report{Rows: []Row{
		Compare(Metric{Title: "A & B", Aim: 1.2}, []float64{70}, []float64{10}),
		Compare(Metric{Title: "Aimless"}, []float64{1}, []float64{1}),
	}})
	if err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(svg, new(struct{})); err != nil {
		t.Error(err)
	}
	for text, want := range map[string]bool{"7.00x": true, "missed": true, "software emulation": true, "Aimless": false} {
		if strings.Contains(string(svg), text) != want {
			t.Errorf("%q is there: got %t, want %t", text, !want, want)
		}
	}
	if _, err := Draw(Report{}); err == nil {
		t.Error("an empty report was drawn")
	}
}

func TestDrawNamesKVM(t *testing.T) {
	row := Compare(Metric{Aim: 1.2}, []float64{1}, []float64{1})
	svg, err := Draw(Report{Environment: Environment{Accelerator: "kvm"}, Rows: []Row{row}})
	if err != nil || !strings.Contains(string(svg), "Measured with KVM") {
		t.Errorf("got %s, %v", svg, err)
	}
}
