package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
	"github.com/bellows-vm/bellows/proto/units"
)

// The terminal's own colours, which suit its background.
var (
	plain       = lipgloss.NewStyle()
	bold        = plain.Bold(true)
	faint       = plain.Faint(true)
	cpuStyle    = plain.Foreground(lipgloss.Green)
	memoryStyle = plain.Foreground(lipgloss.Cyan)
	notice      = plain.Foreground(lipgloss.Yellow)
	alarm       = plain.Foreground(lipgloss.Red)
)

const (
	// frameLines are the title, the headings and the keys.
	frameLines = 3
	// detailLines are the rule, the charts' titles and the notes.
	detailLines                    = 2 + noteLines
	noteLines                      = 2
	minChartHeight, maxChartHeight = 4, 16
	maxMigrations                  = 3
	// wide terminals have a column for the latest decision.
	wide = 120
)

// screen holds the state of the display. Drawing has no side effects.
type screen struct {
	title             string
	namespaces, nodes bool
	width, height     int
	now               time.Time
	rows              []*row
	// selected and first index rows.
	selected, first int
}

// layout divides the lines between the list and the charts. A short terminal has no charts.
func (s *screen) layout() (list, charts int) {
	free := s.height - frameLines - len(s.migrating())
	if free < detailLines+minChartHeight+1 {
		return max(min(free, len(s.rows)), 0), 0
	}
	free -= detailLines
	list = min(len(s.rows), free-max(minChartHeight, free/2))
	return list, min(free-list, maxChartHeight)
}

// scroll keeps the selected row visible, and returns the visible rows.
func (s *screen) scroll() []*row {
	list, _ := s.layout()
	s.selected = max(min(s.selected, len(s.rows)-1), 0)
	s.first = max(min(s.first, s.selected, len(s.rows)-list), min(s.selected-list+1, s.selected), 0)
	return s.rows[s.first : s.first+list]
}

func (s *screen) migrating() (rows []*row) {
	for _, r := range s.rows {
		if what, _ := r.migration(); what != "" && len(rows) < maxMigrations {
			rows = append(rows, r)
		}
	}
	return rows
}

func (s *screen) draw() string {
	lines := []string{s.heading()}
	list, charts := s.layout()
	if len(s.rows) == 0 {
		lines = append(lines, "", "  There are no VMs. They will appear here.")
	} else {
		lines = append(lines, s.list(s.rows[s.first:s.first+list])...)
		if charts > 0 {
			lines = append(lines, s.detail(s.rows[s.selected], charts)...)
		}
	}
	var foot []string
	for _, r := range s.migrating() {
		const barWidth = 20
		what, percent := r.migration()
		done := percent * barWidth / 100
		bar := notice.Render(strings.Repeat("█", done)) + faint.Render(strings.Repeat(string(spare), barWidth-done))
		foot = append(foot, fmt.Sprintf("%s %2d%%  %s is migrating: %s", bar, percent, s.name(r), what))
	}
	keys := "↑↓ select   q quit   █ used   ░ given   a column is a second"
	if list < len(s.rows) {
		keys += fmt.Sprintf("   %d/%d", s.selected+1, len(s.rows))
	}
	foot = append(foot, faint.Render(keys))
	lines = slices.Concat(lines, make([]string, max(s.height-len(lines)-len(foot), 0)), foot)
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "…")
	}
	return strings.Join(lines[:min(len(lines), s.height)], "\n")
}

func (s *screen) heading() string {
	var total runnerapi.Size
	running, suspended := 0, 0
	for _, r := range s.rows {
		has := currentSize(r.vm)
		total.CPU, total.Memory = total.CPU+has.CPU, total.Memory+has.Memory
		if awake(r.vm) {
			running++
		} else if r.vm.Status.Asleep() {
			suspended++
		}
	}
	return fmt.Sprintf("%s   %d running, %d sleeping   %s and %s given",
		bold.Render(s.title), running, suspended, format.CPUs(v1.CPU(total.CPU)), format.Roughly(total.Memory))
}

func (s *screen) name(r *row) string {
	if s.namespaces {
		return r.vm.Namespace + "/" + r.vm.Name
	}
	return r.vm.Name
}

// fit cuts or pads to a width.
func fit(text string, width int) string {
	text = ansi.Truncate(text, width, "…")
	return text + strings.Repeat(" ", max(width-ansi.StringWidth(text), 0))
}

func (s *screen) list(rows []*row) []string {
	// gaps are the marker and the spaces between the columns.
	const statusWidth, cpuWidth, memoryWidth, diskWidth, gaps = 12, 10, 13, 4, 10
	nameWidth := len("NAME")
	for _, r := range s.rows {
		nameWidth = max(nameWidth, len(s.name(r)))
	}
	free := s.width - statusWidth - cpuWidth - memoryWidth - diskWidth - gaps
	nameWidth = min(nameWidth, max(free*2/3, 8))
	spark := min(max((free-nameWidth)/2, 0), 20)
	formatRow := func(marker, name, status, cpu, cpuChart, memory, memoryChart, disk, latest string) string {
		line := fmt.Sprintf("%s %s  %s %*s %s %*s %s %*s", marker, name, status,
			cpuWidth, cpu, fit(cpuChart, spark), memoryWidth, memory, fit(memoryChart, spark), diskWidth, disk)
		if s.width >= wide {
			line += "  " + latest
		}
		return line
	}
	lines := []string{faint.Render(
		formatRow(" ", fit("NAME", nameWidth), fit("STATUS", statusWidth), "CPUS", "", "MEMORY", "", "DISK", "LATEST"))}
	for _, r := range rows {
		marker, name := " ", fit(s.name(r), nameWidth)
		if r == s.rows[s.selected] {
			marker, name = ">", bold.Render(name)
		}
		cpu, memory := r.figures("/")
		cpuChart, _ := chart(r.cpu, spark, 1, cpuStyle)
		memoryChart, _ := chart(r.memory, spark, 1, memoryStyle)
		status := statusStyle(r.vm).Render(fit(format.Summary(r.vm), statusWidth))
		lines = append(lines, formatRow(marker, name, status, cpu, cpuChart[0], memory, memoryChart[0],
			format.FullestDisk(r.vm), r.latest(s.now)))
	}
	return lines
}

func statusStyle(vm *v1.VirtualMachine) lipgloss.Style {
	switch format.Summary(vm) {
	case string(v1.Running):
		return plain
	case string(v1.Sleeping), string(v1.Succeeded), runnerapi.ReasonStopped:
		return faint
	case string(v1.Failed):
		return alarm
	default:
		return notice
	}
}

func (s *screen) detail(r *row, height int) []string {
	const axis = 8
	half := s.width / 2
	panel := func(title string, points []point, ink lipgloss.Style, label func(float64) string) []string {
		lines, ceiling := chart(points, max(half-axis-1, 0), height, ink)
		for i := range lines {
			mark := fmt.Sprintf("%*s│", axis-1, "")
			if i == 0 && ceiling > 0 {
				mark = fmt.Sprintf("%*s┤", axis-1, label(ceiling))
			}
			lines[i] = faint.Render(mark) + lines[i]
		}
		return slices.Insert(lines, 0, strings.Repeat(" ", axis)+ink.Render(title))
	}
	cpu, memory := r.figures(" of ")
	if u := r.stats.Use; u != nil && awake(r.vm) {
		memory += ", cache " + format.Roughly(u.Cache)
	}
	left := panel("CPUs "+cpu, r.cpu, cpuStyle, func(v float64) string { return units.MilliCPU(v).String() })
	right := panel("Memory "+memory, r.memory, memoryStyle, func(v float64) string {
		return format.Roughly(units.Bytes(v))
	})

	name := s.name(r)
	if node := r.vm.Status.Node; s.nodes && node != "" {
		name += " on " + node
	}
	lines := []string{faint.Render("── ") + bold.Render(name) +
		faint.Render(" "+strings.Repeat("─", max(s.width-len(name)-4, 0)))}
	for i := range left {
		lines = append(lines, fit(left[i], half)+right[i])
	}
	notes := strings.Split(ansi.Wrap(format.OneLine(note(r, s.now)), max(s.width, 1), ""), "\n")
	if len(notes) > noteLines {
		notes = append(notes[:noteLines-1], strings.Join(notes[noteLines-1:], " "))
	}
	return append(lines, notes...)
}

// note returns the most important message about a VM.
func note(r *row, now time.Time) string {
	if !awake(r.vm) {
		return format.Summary(r.vm) + ": " + format.Availability(r.vm)
	}
	for _, kind := range []string{v1.ConditionDiskFull, v1.ConditionResizePending, v1.ConditionResizeFailed} {
		if c := meta.FindStatusCondition(r.vm.Status.Conditions, kind); c != nil {
			return kind + ": " + c.Message
		}
	}
	switch {
	case r.problem != nil:
		return "Note: " + r.problem.Error()
	case r.vm.AutoscalingSettings() == nil:
		return "Autoscaling is off."
	default:
		return "Latest decision: " + cmp.Or(r.decision(now), "none yet")
	}
}
