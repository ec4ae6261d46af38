package main

import (
	"cmp"
	"context"
	"fmt"
	"html"
	"os"
	"regexp"
	"strings"

	"github.com/bellows-vm/bellows/e2e/internal/host"
)

// The size of a cell, and of the border, in pixels.
const (
	cellWidth, cellHeight = 8, 16
	margin                = 12
)

var (
	colours     = map[string]string{"31": "#f47067", "32": "#57ab5a", "33": "#e3b341", "36": "#39c5cf"}
	screenToken = regexp.MustCompile("\x1b\\[[0-9;]*m|▁+|▂+|▃+|▄+|▅+|▆+|▇+|█+|░+|\n| +|[^\x1b▁-█░ \n]+( [^\x1b▁-█░ \n]+)*")
)

type pen struct {
	colour      string
	bold, faint bool
}

func (p *pen) change(parameters string) {
	for code := range strings.SplitSeq(parameters, ";") {
		switch code {
		case "", "0":
			*p = pen{}
		case "1":
			p.bold = true
		case "2":
			p.faint = true
		case "22":
			p.bold, p.faint = false, false
		default:
			if code[0] == '3' {
				p.colour = colours[code]
			}
		}
	}
}

func (p pen) attributes() string {
	text := fmt.Sprintf(`fill="%s"`, cmp.Or(p.colour, "#d1d7e0"))
	if p.bold {
		text += ` font-weight="bold"`
	}
	if p.faint {
		text += ` opacity=".55"`
	}
	return text
}

// drawSVG draws a terminal screen that has colour escape sequences. Block characters become rectangles, so that
// charts look the same in any font.
func drawSVG(screen string, columns, rows int) []byte {
	svg := fmt.Appendf(nil,
		`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" `+
			`font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="13">`+"\n",
		columns*cellWidth+2*margin, rows*cellHeight+2*margin)
	svg = append(svg, `<rect width="100%" height="100%" rx="6" fill="#1c2128"/>`+"\n"...)
	var p pen
	x, y := margin, margin
	for _, text := range screenToken.FindAllString(screen, -1) {
		cells := []rune(text)
		width := len(cells) * cellWidth
		switch first := cells[0]; {
		case first == '\x1b':
			p.change(text[2 : len(text)-1])
			continue
		case first == '\n':
			x, y = margin, y+cellHeight
			continue
		case first == ' ':
		case first == '░':
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="%d" fill="#3d444d"/>`+"\n", x, y, width, cellHeight)
		case first >= '▁' && first <= '█':
			height := int(first-'▁'+1) * cellHeight / 8
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%d" height="%d" %s/>`+"\n", x, y+cellHeight-height,
				width, height, p.attributes())
		default:
			svg = fmt.Appendf(svg, `<text x="%d" y="%d" textLength="%d" %s>%s</text>`+"\n", x, y+cellHeight*3/4, width,
				p.attributes(), html.EscapeString(text))
		}
		x += width
	}
	return append(svg, "</svg>\n"...)
}

const pictureColumns, pictureRows = 100, 22

// watch opens bellows top on the VM and on two others, of which one sleeps.
func (t demo) watch(ctx context.Context) (*host.Terminal, error) {
	for _, args := range [][]string{
		{"run", name, "--name", "reports", "-d", "--memory", "512Mi"},
		{"run", name, "--name", "staging", "-d", "--memory", "512Mi"},
		{"suspend", "staging"},
	} {
		if _, err := t.host.Bellows(ctx, args...); err != nil {
			return nil, err
		}
	}
	return host.OpenTerminal(t.host.Command(ctx, "bellows", "top"), pictureColumns, pictureRows)
}

func savePicture(top *host.Terminal, file string) error {
	screen, err := top.Styled()
	if err != nil {
		return err
	}
	return os.WriteFile(file, drawSVG(screen, pictureColumns, pictureRows), 0o644)
}
