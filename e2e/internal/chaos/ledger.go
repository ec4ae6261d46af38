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

// ledger is a client that commits numbered rows for ever, and records which were acknowledged.
type ledger struct {
	dial func(context.Context) (net.Conn, error)
	// paused keeps it connected and silent.
	paused atomic.Bool

	mu           sync.Mutex
	acknowledged []int64
	// drops counts the connections that were lost, the latest of them for lastDrop.
	drops    int
	lastDrop error
	next     int64
}

func (l *ledger) connect(ctx context.Context) (*pgx.Conn, error) {
	config, err := pgx.ParseConfig("postgres://postgres@127.0.0.1/postgres?sslmode=disable&connect_timeout=5")
	if err != nil {
		return nil, err
	}
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) {
		conn, err := l.dial(ctx)
		if err != nil {
			return nil, err
		}
		// A client that waits for an answer must find out that the guest has been booted anew.
		return conn, conn.(*net.TCPConn).SetKeepAliveConfig(net.KeepAliveConfig{
			Enable: true, Idle: time.Second, Interval: time.Second, Count: 127,
		})
	}
	return pgx.ConnectConfig(ctx, config)
}

func (l *ledger) keep(ctx context.Context) {
	for pause(ctx, 500*time.Millisecond) {
		if conn, err := l.connect(ctx); err == nil {
			err = l.commitOn(ctx, conn)
			_ = conn.Close(ctx)
			l.mu.Lock()
			l.drops, l.lastDrop = l.drops+1, err
			l.mu.Unlock()
		}
	}
}

func (l *ledger) commitOn(ctx context.Context, conn *pgx.Conn) error {
	_, err := conn.Exec(ctx, "create table if not exists ledger (id bigint)")
	for err == nil && pause(ctx, 50*time.Millisecond) {
		if l.paused.Load() {
			continue
		}
		l.next++
		_, err = conn.Exec(ctx, "insert into ledger values ($1)", l.next)
		if err == nil {
			l.mu.Lock()
			l.acknowledged = append(l.acknowledged, l.next)
			l.mu.Unlock()
		}
	}
	return err
}

func (l *ledger) state() (acknowledged []int64, drops int, lastDrop error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.acknowledged), l.drops, l.lastDrop
}

var errLost = errors.New("an acknowledged commit is lost")

// audit looks for every acknowledged row.
func (l *ledger) audit(ctx context.Context) error {
	acknowledged, _, _ := l.state()
	conn, err := l.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	var stored []int64
	if err := conn.QueryRow(ctx, "select array_agg(id) from ledger").Scan(&stored); err != nil {
		return err
	}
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
