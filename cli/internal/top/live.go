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
	// redialDelay is long, as each attempt in a cluster is a request that the API server audits.
	redialDelay     = 5 * time.Second
	framesPerSecond = 10
)

// Show runs the full-screen view until the user quits.
func Show(ctx context.Context, b backend.Backend, f backend.Filter, title string, withNodes bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	m := &model{
		ctx: ctx, backend: b, known: backend.Cache{}, rows: map[backend.Key]*row{}, feeds: map[feed]context.CancelFunc{},
	}
	m.screen = screen{title: title, namespaces: f.AllNamespaces, nodes: withNodes}
	options := []tea.ProgramOption{tea.WithContext(ctx), tea.WithoutSignalHandler(), tea.WithFPS(framesPerSecond)}
	if os.Getenv("NO_COLOR") != "" {
		options = append(options, tea.WithColorProfile(colorprofile.ASCII))
	}
	program := tea.NewProgram(m, options...)
	m.send = program.Send
	go func() {
		for changes, err := range b.WatchList(ctx, f) {
			program.Send(listMsg{changes, err})
		}
	}()
	_, err := program.Run()
	return errors.Join(m.err, err)
}

// feed identifies the stream of live statistics from one runner of a VM.
type feed struct {
	vm     backend.Key
	runner string
}

func feedOf(vm *v1.VirtualMachine) feed { return feed{backend.KeyOf(vm), vm.Status.PodName} }

// The messages that Update handles besides keys and window sizes.
type (
	listMsg struct {
		changes []backend.Event
		err     error
	}
	statsMsg struct {
		from  feed
		stats runnerapi.LiveStats
		err   error
	}
	tickMsg time.Time
)

type model struct {
	ctx     context.Context
	backend backend.Backend
	send    func(tea.Msg)

	screen screen
	known  backend.Cache
	rows   map[backend.Key]*row
	// feeds has only the visible rows, so a large fleet costs no more than a small one.
	feeds  map[feed]context.CancelFunc
	loaded bool
	err    error
}

func (m *model) Init() tea.Cmd {
	return tea.Every(time.Second, func(now time.Time) tea.Msg { return tickMsg(now) })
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
	case listMsg:
		m.err = msg.err
		if msg.err != nil {
			return m, tea.Quit
		}
		m.apply(msg.changes)
	case statsMsg:
		if m.feeds[msg.from] != nil {
			m.rows[msg.from.vm].update(msg.stats, msg.err)
		}
	case tickMsg:
		for _, r := range m.screen.scroll() {
			r.record()
		}
		next = m.Init()
	}
	m.screen.now = time.Now()
	m.updateFeeds(m.screen.scroll())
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

// apply updates the rows, and keeps the same VM selected.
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

// updateFeeds starts the feeds of the visible and migrating rows, and stops the others.
func (m *model) updateFeeds(visible []*row) {
	wanted := map[feed]*v1.VirtualMachine{}
	for _, r := range slices.Concat(visible, m.screen.migrating()) {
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
		case !slices.Contains(visible, r):
			// Its history would have a gap that no chart could show.
			*r = row{vm: r.vm}
		case awake(r.vm):
			// The VM has migrated. Keep its last usage until the new runner reports.
			r.stats.Migration, r.problem = nil, nil
		default:
			r.stats, r.problem = runnerapi.LiveStats{}, nil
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
		err := streamStats(ctx, m.backend, vm, func(v runnerapi.LiveStats) bool {
			m.send(statsMsg{from: feedOf(vm), stats: v})
			return true
		})
		if ctx.Err() == nil {
			m.send(statsMsg{from: feedOf(vm), err: err})
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redialDelay):
		}
	}
}
