package top

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

func running(name string, phase v1.Phase) *row {
	r := &row{
		vm: &v1.VirtualMachine{}, stats: runnerapi.LiveStats{Use: &runnerapi.Use{CPU: 930, Memory: 412 * units.MiB}},
	}
	r.vm.Name, r.vm.Status = name, v1.VirtualMachineStatus{
		Phase: phase, CPUs: 2000, MemorySize: new(v1.Quantity(units.GiB)),
	}
	r.record()
	return r
}

func TestAChartShowsUsageWithinTheSize(t *testing.T) {
	lines, ceiling := chart([]point{{9, 9}, {1, 2}, {1.5, 2}, {2, 4}, {0, 0}, {0, 3}}, 5, 4, plain)
	want := "  ░  \n  ░ ░\n░▄█ ░\n███ ░"
	if diff := cmp.Diff(want, ansi.Strip(strings.Join(lines, "\n"))); diff != "" || ceiling != 4 {
		t.Errorf("the ceiling is %v, want 4 (-want +got):\n%s", ceiling, diff)
	}
}

func TestTheScreenShowsUseAndMigrations(t *testing.T) {
	s := screen{width: 80, height: 24, rows: []*row{running("db", v1.Running), running("web", v1.Migrating)}}
	s.rows[0].problem = errors.New("the guest says \x1b[2Jthis")
	s.rows[1].stats.Migration = &runnerapi.Migration{RAM: runnerapi.Transfer{Remaining: 55, Total: 100}}
	text := s.draw()
	for _, part := range []string{"2 running, 0 sleeping   4 CPUs and 2Gi given", "> db", "0.93/2", "412Mi of 1Gi",
		"45%  web is migrating: copying memory", "says  [2Jthis"} {
		if !strings.Contains(ansi.Strip(text), part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func TestTheScreenFitsAnyTerminal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := screen{width: rapid.IntRange(0, 250).Draw(t, "width"), height: rapid.IntRange(0, 70).Draw(t, "height")}
		s.selected, s.first = rapid.IntRange(-9, 99).Draw(t, "selected"), rapid.IntRange(0, 99).Draw(t, "first")
		for i, phase := range rapid.SliceOfN(rapid.SampledFrom([]v1.Phase{v1.Running, v1.Migrating, v1.Sleeping, v1.Failed}),
			0, 60).Draw(t, "phases") {
			s.rows = append(s.rows, running(fmt.Sprint(i, strings.Repeat("x", i)), phase))
		}
		s.scroll()
		text := ansi.Strip(s.draw())
		lines := strings.Split(text, "\n")
		for _, line := range lines {
			if ansi.StringWidth(line) > s.width {
				t.Fatalf("too wide: %s", line)
			}
		}
		if len(lines) != max(s.height, 1) {
			t.Fatalf("%d lines", len(lines))
		}
		if s.width >= 40 && s.height >= 8 && len(s.rows) > 0 &&
			(!strings.Contains(text, fmt.Sprint("\n> ", s.selected)) || !strings.Contains(lines[len(lines)-1], "q quit")) {
			t.Fatalf("the selected row or the keys are out of sight:\n%s", text)
		}
	})
}
