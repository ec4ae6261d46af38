// Package pgbench runs the real pgbench against a Postgres, over one connection that it
// never opens again. So a run that succeeds proves that the connection survived.
package pgbench

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/subprocess"
	"github.com/bellows-vm/bellows/internal/watch"
)

// Server is a Postgres that lets the user postgres in with no password.
type Server struct {
	Host string
	Port int
	// Wrapper, if set, is a command that runs pgbench, such as one that enters a namespace.
	Wrapper []string
}

// Local is a server on a port of 127.0.0.1.
func Local(port int) Server { return Server{Host: "127.0.0.1", Port: port} }

func (s Server) command(ctx context.Context, args ...string) (*exec.Cmd, error) {
	program, err := fixture.PGBench()
	if err != nil {
		return nil, err
	}
	argv := slices.Concat(s.Wrapper, []string{program, "-h", s.Host, "-p", strconv.Itoa(s.Port), "-U", "postgres"},
		args, []string{"postgres"})
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), "LC_ALL=C", "PGSSLMODE=disable", "PGGSSENCMODE=disable")
	return cmd, nil
}

// Init waits for the server to accept connections, and creates pgbench's tables.
func (s Server) Init(ctx context.Context) error {
	for {
		cmd, err := s.command(ctx, "--initialize", "--quiet", "--init-steps=dtGp")
		if err != nil {
			return err
		}
		out, err := cmd.CombinedOutput()
		if err == nil {
			return nil
		}
		if !bytes.Contains(out, []byte("could not create connection")) || ctx.Err() != nil {
			return fmt.Errorf("pgbench --initialize: %w: %s", err, out)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

var rate = regexp.MustCompile(`tps = ([0-9.]+)`)

// Throughput runs the standard workload for whole seconds, and returns its transactions a
// second. The time to connect is left out.
func (s Server) Throughput(ctx context.Context, d time.Duration) (float64, error) {
	cmd, err := s.command(ctx, "--no-vacuum", fmt.Sprintf("--time=%.0f", d.Seconds()))
	if err != nil {
		return 0, err
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("pgbench: %w: %s", err, out)
	}
	match := rate.FindSubmatch(out)
	if match == nil {
		return 0, fmt.Errorf("pgbench printed no rate: %s", out)
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// Client is a pgbench that runs until it is stopped.
type Client struct {
	process *subprocess.Process
	logDir  string
	summary bytes.Buffer
	stderr  progress
}

// Start starts the standard workload, and returns once it has committed something.
func (s Server) Start(ctx context.Context) (*Client, error) {
	dir, err := os.MkdirTemp("", "pgbench-")
	if err != nil {
		return nil, err
	}
	c := &Client{logDir: dir}
	cmd, err := s.command(ctx, "--no-vacuum", "--time=86400", "--progress=1",
		"--log", "--log-prefix="+filepath.Join(dir, "log"))
	if err == nil {
		cmd.Stdout, cmd.Stderr = &c.summary, &c.stderr
		c.process, err = subprocess.Start(cmd, nil)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := c.AwaitCommits(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// progress follows pgbench's report of each second.
type progress struct{ text watch.Value[string] }

func (p *progress) Write(data []byte) (int, error) {
	p.text.Update(func(text *string) { *text += string(data) })
	return len(data), nil
}

var busySecond = regexp.MustCompile(`progress: [0-9.]+ s, (0\.[1-9]|[1-9])[^\n]*\n`)

// AwaitCommits returns once the client has committed a transaction after the call.
func (c *Client) AwaitCommits(ctx context.Context) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-c.process.Done():
			cancel(errors.New("pgbench has ended"))
		case <-ctx.Done():
		}
	}()
	// The first report may count what came before the call.
	seen := len(c.stderr.text.Get())
	text, err := c.stderr.text.WaitFor(ctx, func(text string) bool {
		_, later, _ := strings.Cut(text[seen:], "\n")
		return busySecond.MatchString(later) || seen == 0 && busySecond.MatchString(text)
	})
	if err != nil {
		return fmt.Errorf("%w: %s", err, text[seen:])
	}
	return nil
}

// Pause stops the client, with its connection open, until Resume.
func (c *Client) Pause() { c.process.Signal(syscall.SIGSTOP) }

// Resume undoes Pause.
func (c *Client) Resume() { c.process.Signal(syscall.SIGCONT) }

// Result is what a client saw.
type Result struct {
	Failed int
	// Commits has the time at which each transaction was acknowledged.
	Commits []time.Time
}

var failedCount = regexp.MustCompile(`number of failed transactions: (\d+)`)

// Stop ends the run. It is an error if pgbench lost its connection.
func (c *Client) Stop() (Result, error) {
	defer c.Close()
	// pgbench uses SIGALRM to end a timed run.
	c.process.Signal(syscall.SIGALRM)
	defer time.AfterFunc(time.Minute, c.process.Kill).Stop()
	err := c.process.Wait()
	match := failedCount.FindSubmatch(c.summary.Bytes())
	if err != nil || match == nil {
		stderr := c.stderr.text.Get()
		return Result{}, fmt.Errorf("pgbench failed (%w): %s%s", err, stderr[max(len(stderr)-1000, 0):], &c.summary)
	}
	var r Result
	r.Failed, _ = strconv.Atoi(string(match[1]))
	r.Commits, err = c.readLog()
	return r, err
}

// AwaitLoss waits for pgbench to lose its connection, and returns the commits that were acknowledged.
func (c *Client) AwaitLoss(ctx context.Context) ([]time.Time, error) {
	select {
	case <-c.process.Done():
		return c.readLog()
	case <-ctx.Done():
		return nil, fmt.Errorf("pgbench still has its connection: %w", context.Cause(ctx))
	}
}

func (c *Client) readLog() (commits []time.Time, err error) {
	f, err := os.Open(filepath.Join(c.logDir, fmt.Sprint("log.", c.process.PID())))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	lines := bufio.NewScanner(f)
	for lines.Scan() {
		var client, number, latency, script, seconds, micros int64
		// A failed transaction has a word in place of its latency.
		if _, err := fmt.Sscan(lines.Text(), &client, &number, &latency, &script, &seconds, &micros); err == nil {
			commits = append(commits, time.Unix(seconds, micros*1000))
		}
	}
	return commits, lines.Err()
}

// Close kills the client if it still runs.
func (c *Client) Close() {
	c.process.Kill()
	_ = os.RemoveAll(c.logDir)
}

// LongestGap returns the longest wait for a commit that overlaps the time from began to ended.
func (r Result) LongestGap(began, ended time.Time) (longest time.Duration) {
	for i := 1; i < len(r.Commits); i++ {
		if before, after := r.Commits[i-1], r.Commits[i]; after.After(began) && before.Before(ended) {
			longest = max(longest, after.Sub(before))
		}
	}
	return longest
}
