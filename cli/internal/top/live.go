package top

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const (
	// redialPause is long, as each attempt in a cluster is a request that the API server audits.
	redialPause = 5 * time.Second
	framesASec  = 10
)

// Show takes over the terminal until the user leaves.
func Show(ctx context.Context, s Source, f backend.Filter, title string, withNodes bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m := &model{
		ctx: ctx, source: s, known: backend.Cache{}, rows: map[backend.Key]*row{}, feeds: map[feed]context.CancelFunc{},
	}
	m.screen = screen{title: title, namespaces: f.AllNamespaces, nodes: withNodes}
	options := []tea.ProgramOption{tea.WithContext(ctx), tea.WithoutSignalHandler(), tea.WithFPS(framesASec)}
	if os.Getenv("NO_COLOR") != "" {
		options = append(options, tea.WithColorProfile(colorprofile.ASCII))
	}
	program := tea.NewProgram(m, options...)
	m.send = program.Send
	go func() {
		for changes, err := range s.WatchList(ctx, f) {
			program.Send(listed{changes, err})
		}
	}()
	_, err := program.Run()
	return errors.Join(m.failure, err)
}

// feed is the vitals of a VM from one of its runners.
type feed struct {
	vm     backend.Key
	runner string
}

func feedOf(vm *v1.VirtualMachine) feed { return feed{backend.KeyOf(vm), vm.Status.PodName} }

// What happens, beside keys and resizes.
type (
	listed struct {
		changes []backend.Event
		err     error
	}
	heard struct {
		from   feed
		vitals runnerapi.LiveStats
		err    error
	}
	second time.Time
)

type model struct {
	ctx    context.Context
	source Source
	send   func(tea.Msg)

	screen screen
	known  backend.Cache
	rows   map[backend.Key]*row
	// feeds are those of the rows in sight, so a large fleet costs no more than a small one.
	feeds   map[feed]context.CancelFunc
	loaded  bool
	failure error
}

func (m *model) Init() tea.Cmd {
	return tea.Every(time.Second, func(now time.Time) tea.Msg { return second(now) })
}

func (m *model) View() tea.View {
	view := tea.View{AltScreen: true}
	if m.loaded {
		view.Content = m.screen.draw()
	}
	return view
}

func (m *model) Update(msg tea.Msg) (_ tea.Model, next tea.Cmd) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		m.screen.width, m.screen.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		next = m.press(msg.String())
	case listed:
		m.failure = msg.err
		if msg.err != nil {
			return m, tea.Quit
		}
		m.apply(msg.changes)
	case heard:
		if m.feeds[msg.from] != nil {
			m.rows[msg.from.vm].hear(msg.vitals, msg.err)
		}
	case second:
		for _, r := range m.screen.scroll() {
			r.record()
		}
		next = m.Init()
	}
	m.screen.now = time.Now()
	m.tune(m.screen.scroll())
	return m, next
}

func (m *model) press(key string) tea.Cmd {
	s := &m.screen
	switch page, _ := s.layout(); key {
	case "q", "esc", "ctrl+c":
		return tea.Quit
	case "ctrl+z":
		return tea.Suspend
	case "up", "k":
		s.selected--
	case "down", "j":
		s.selected++
	case "pgup":
		s.selected -= page
	case "pgdown", "space":
		s.selected += page
	case "home", "g":
		s.selected = 0
	case "end", "G":
		s.selected = len(s.rows)
	}
	return nil
}

// apply keeps the same VM selected.
func (m *model) apply(changes []backend.Event) {
	m.known.Apply(changes...)
	reorder := false
	for _, c := range changes {
		key := backend.KeyOf(c.VM)
		if m.rows[key] == nil {
			m.rows[key], reorder = &row{}, true
		}
		m.rows[key].vm = c.VM
		if c.Gone {
			delete(m.rows, key)
			reorder = true
		}
	}
	m.loaded = true
	if !reorder {
		return
	}
	s, before := &m.screen, m.screen.rows
	s.rows = nil
	for _, vm := range m.known.Sorted() {
		s.rows = append(s.rows, m.rows[backend.KeyOf(vm)])
	}
	if len(before) > 0 {
		if i := slices.Index(s.rows, before[s.selected]); i >= 0 {
			s.selected = i
		}
	}
}

// tune starts and stops feeds.
func (m *model) tune(inSight []*row) {
	wanted := map[feed]*v1.VirtualMachine{}
	for _, r := range slices.Concat(inSight, m.screen.migrating()) {
		if awake(r.vm) {
			wanted[feedOf(r.vm)] = r.vm
		}
	}
	for f, stop := range m.feeds {
		if wanted[f] != nil {
			continue
		}
		stop()
		delete(m.feeds, f)
		switch r := m.rows[f.vm]; {
		case r == nil:
		case !slices.Contains(inSight, r):
			// Its history would have a gap that no chart could show.
			*r = row{vm: r.vm}
		case awake(r.vm):
			// It has moved, and uses much the same until its new runner is heard.
			r.vitals.Migration, r.problem = nil, nil
		default:
			r.vitals, r.problem = runnerapi.LiveStats{}, nil
		}
	}
	for f, vm := range wanted {
		if m.feeds[f] == nil {
			var ctx context.Context
			ctx, m.feeds[f] = context.WithCancel(m.ctx)
			go m.listen(ctx, vm)
		}
	}
}

func (m *model) listen(ctx context.Context, vm *v1.VirtualMachine) {
	for {
		err := hear(ctx, m.source, vm, func(v runnerapi.LiveStats) bool {
			m.send(heard{from: feedOf(vm), vitals: v})
			return true
		})
		if ctx.Err() == nil {
			m.send(heard{from: feedOf(vm), err: err})
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialPause):
		}
	}
}
