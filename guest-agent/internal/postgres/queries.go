package postgres

import (
	"errors"
	"fmt"
	"strconv"
	"time"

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
func readSetting(conn *session) (setting, error) {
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

// alter waits until the change is in effect, so that a cache has shrunk before its memory is unplugged.
func alter(conn *session, name string, c change) error {
	// ALTER SYSTEM must be alone in its query.
	for _, sql := range []string{c.statement, "SELECT pg_reload_conf()"} {
		if _, err := conn.query(sql); err != nil {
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
func queryRow(conn *session, columns int, sql string) ([]string, error) {
	rows, err := conn.query(sql)
	if err != nil {
		return nil, err
	}
	if len(rows) != 1 || len(rows[0]) != columns {
		return nil, errors.New("the server did not return the row that was requested")
	}
	return rows[0], nil
}

// parseSize gives 0 for null.
func parseSize(text string) units.Bytes {
	n, _ := strconv.ParseInt(text, 10, 64)
	return units.Bytes(n)
}
