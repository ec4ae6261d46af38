package top

import (
	"math"
	"strings"

	"charm.land/lipgloss/v2"
)

// point is one second of a resource's usage and size.
type point struct{ used, size float64 }

// eighths fill a cell from the bottom.
var eighths = []rune(" ▁▂▃▄▅▆▇█")

// spare draws the unused part of a VM's size. It differs in shape, so no colour is needed.
const spare = '░'

// chart draws the latest points, one per column with the newest on the right. ceiling is the value at the top.
func chart(points []point, width, height int, ink lipgloss.Style) (lines []string, ceiling float64) {
	points = points[max(len(points)-width, 0):]
	for _, p := range points {
		ceiling = max(ceiling, p.size, p.used)
	}
	for level := height - 1; level >= 0; level-- {
		cells := []rune(strings.Repeat(" ", width-len(points)))
		for _, p := range points {
			cells = append(cells, p.cell(level, height, ceiling))
		}
		lines = append(lines, paint(cells, ink))
	}
	return lines, ceiling
}

func (p point) cell(level, height int, ceiling float64) rune {
	if p.size == 0 {
		return ' '
	}
	above := func(value float64) float64 { return value/ceiling*float64(height) - float64(level) }
	filled := min(int(math.Round(8*above(p.used))), 8)
	switch {
	case filled > 0:
		return eighths[filled]
	case height == 1:
		return eighths[1]
	case level == 0 || above(p.size) >= 0.5:
		return spare
	default:
		return ' '
	}
}

// paint styles each run of cells once.
func paint(cells []rune, ink lipgloss.Style) string {
	var line strings.Builder
	for start, end := 0, 0; start < len(cells); start = end {
		style := ink
		if cells[start] == spare {
			style = faint
		}
		for end = start; end < len(cells) && (cells[end] == spare) == (cells[start] == spare); {
			end++
		}
		line.WriteString(style.Render(string(cells[start:end])))
	}
	return line.String()
}
