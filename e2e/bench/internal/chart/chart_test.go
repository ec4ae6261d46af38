package chart

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
)

func TestDrawShowsTheRowsThatHaveAnAim(t *testing.T) {
	svg, err := Draw(report.Report{Rows: []report.Row{
		report.Compare(report.Metric{Title: "A & B", Aim: 1.2}, []float64{70}, []float64{10}),
		report.Compare(report.Metric{Title: "Aimless"}, []float64{1}, []float64{1}),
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
	if _, err := Draw(report.Report{}); err == nil {
		t.Error("an empty report was drawn")
	}
}

func TestDrawNamesKVM(t *testing.T) {
	row := report.Compare(report.Metric{Aim: 1.2}, []float64{1}, []float64{1})
	svg, err := Draw(report.Report{Environment: report.Environment{Accelerator: "kvm"}, Rows: []report.Row{row}})
	if err != nil || !strings.Contains(string(svg), "Measured with KVM") {
		t.Errorf("got %s, %v", svg, err)
	}
}
