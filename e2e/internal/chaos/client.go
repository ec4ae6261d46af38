package chaos

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// commitClient is a client that commits numbered rows for ever, and records which were acknowledged.
type commitClient struct {
	dial func(context.Context) (net.Conn, error)
	// paused keeps it connected and silent.
	paused atomic.Bool
	// committing is held while a commit is unanswered.
	committing sync.Mutex

	mu           sync.Mutex
	acknowledged []int64
	// drops counts the connections that were lost, the latest of them for lastDrop.
	drops    int
	lastDrop error
	next     int64
	// hangUp ends the latest connection.
	hangUp func()
}

func (c *commitClient) connect(ctx context.Context) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig("postgres://postgres@127.0.0.1/postgres?sslmode=disable&connect_timeout=5")
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := c.dial(ctx)
		if err != nil {
			return nil, err
		}
		// A client that waits for an answer must find out that the guest has been rebooted.
		return conn, conn.(*net.TCPConn).SetKeepAliveConfig(net.KeepAliveConfig{
			Enable: true, Idle: time.Second, Interval: time.Second, Count: 127,
		})
	}
	return pgx.ConnectConfig(ctx, config)
}

func (c *commitClient) run(ctx context.Context) {
	for pause(ctx, 500*time.Millisecond) {
		session, hangUp := context.WithCancel(ctx)
		c.mu.Lock()
		c.hangUp = hangUp
		c.mu.Unlock()
		if conn, err := c.connect(session); err == nil {
			err = c.commitOn(session, conn)
			_ = conn.Close(ctx)
			c.mu.Lock()
			c.drops, c.lastDrop = c.drops+1, err
			c.mu.Unlock()
		}
		hangUp()
	}
}

func (c *commitClient) commitOn(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, "create table if not exists ledger (id bigint primary key)")
	for err == nil && pause(ctx, 50*time.Millisecond) {
		err = c.commit(ctx, conn)
	}
	return err
}

func (c *commitClient) commit(ctx context.Context, conn *pgx.Conn) error {
	c.committing.Lock()
	defer c.committing.Unlock()
	if c.paused.Load() {
		return nil
	}
	c.next++
	_, err := conn.Exec(ctx, "insert into ledger values ($1)", c.next)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.acknowledged = append(c.acknowledged, c.next)
	}
	return err
}

// pause returns once the last commit has been answered. There is no other until resume.
func (c *commitClient) pause() (resume func()) {
	c.committing.Lock()
	defer c.committing.Unlock()
	c.paused.Store(true)
	return func() { c.paused.Store(false) }
}

func (c *commitClient) state() (acknowledged []int64, drops int, lastDrop error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clip(c.acknowledged), c.drops, c.lastDrop
}

var errLost = errors.New("an acknowledged commit is lost")

// audit looks for every acknowledged row.
func (c *commitClient) audit(ctx context.Context) error {
	acknowledged, _, _ := c.state()
	conn, err := c.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var stored []int64
	if err := conn.QueryRow(ctx, "select array_agg(id) from ledger").Scan(&stored); err != nil {
		return err
	}
	return findAll(acknowledged, stored)
}

func findAll(acknowledged, stored []int64) error {
	slices.Sort(stored)
	for _, id := range acknowledged {
		if _, found := slices.BinarySearch(stored, id); !found {
			return fmt.Errorf("%w: number %d", errLost, id)
		}
	}
	return nil
}

// pause reports whether the time has passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
