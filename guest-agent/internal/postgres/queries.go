package postgres

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/bellows-vm/bellows/proto/units"
)

const (
	// A reload is a signal, which takes a moment to reach the session.
	reloadPoll = 10 * time.Millisecond
	reloadTime = 2 * time.Second

	filesQuery = `SELECT max(setting) FILTER (WHERE auto), bool_or(NOT auto) FROM
	(SELECT setting, sourcefile LIKE '%/postgresql.auto.conf' AS auto FROM pg_file_settings
	WHERE lower(name) = '` + effectiveCacheSize + `') AS entries`
)

// sizeOf is SQL for a setting in bytes, which is null if the server has no such setting.
func sizeOf(name string) string { return "pg_size_bytes(current_setting('" + name + "', true))" }

func sourceOf(name string) string {
	return "(SELECT source FROM pg_settings WHERE name = '" + name + "')"
}

// readSetting returns Neon's file cache limit if the server has one, or else effective_cache_size.
func readSetting(conn *pgconn.PgConn) (setting, error) {
	neon, err := queryRow(conn, 2, "SELECT "+sizeOf(fileCacheLimit)+", "+sizeOf(fileCacheMax))
	if err != nil {
		return setting{}, err
	}
	s := setting{name: fileCacheLimit, max: parseSize(neon[1])}
	if neon[0] == "" || neon[1] == "" {
		files, err := queryRow(conn, 2, filesQuery)
		if err != nil {
			return setting{}, err
		}
		s = setting{name: effectiveCacheSize, inAutoConf: files[0], inConf: files[1] == "t"}
	}
	row, err := queryRow(conn, 2, "SELECT "+sizeOf(s.name)+", "+sourceOf(s.name))
	if err != nil {
		return setting{}, err
	}
	s.value, s.source = parseSize(row[0]), row[1]
	return s, nil
}

// alter returns once the change is in force, so that a cache has shrunk before its memory goes.
func alter(conn *pgconn.PgConn, name string, c change) error {
	// ALTER SYSTEM must be alone in its query.
	for _, sql := range []string{c.statement, "SELECT pg_reload_conf()"} {
		if err := conn.Exec(context.Background(), sql).Close(); err != nil {
			return err
		}
	}
	for start := time.Now(); !c.resets; time.Sleep(reloadPoll) {
		row, err := queryRow(conn, 1, "SELECT "+sizeOf(name))
		if err != nil || parseSize(row[0]) == c.value {
			return err
		}
		if time.Since(start) > reloadTime {
			return fmt.Errorf("%s is still %s after a reload: look for an error in its configuration", name, parseSize(row[0]))
		}
	}
	return nil
}

// queryRow returns the one row of a query, with null as the empty string.
func queryRow(conn *pgconn.PgConn, columns int, sql string) ([]string, error) {
	results, err := conn.Exec(context.Background(), sql).ReadAll()
	if err != nil {
		return nil, err
	}
	if len(results) != 1 || len(results[0].Rows) != 1 || len(results[0].Rows[0]) != columns {
		return nil, errors.New("it did not answer with the row that was asked for")
	}
	var row []string
	for _, value := range results[0].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

// parseSize gives 0 for null.
func parseSize(text string) units.Bytes {
	n, _ := strconv.ParseInt(text, 10, 64)
	return units.Bytes(n)
}
