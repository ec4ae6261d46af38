package command

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
	"github.com/bellows-vm/bellows/proto/units"
)

// checkParser compares each result with its case. A case that starts with ! is part of an error.
func checkParser(t *testing.T, parse func(string) (string, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got, err := parse(text)
		part, fails := strings.CutPrefix(want, "!")
		if fails && (err == nil || !strings.Contains(err.Error(), part)) || !fails && (err != nil || got != want) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseCPUs(t *testing.T) {
	checkParser(t, func(text string) (string, error) {
		c, err := parseCPUs(text)
		return fmt.Sprint(c.Min, c.Use, c.Max), err
	}, map[string]string{
		"2":          "2 2 2",
		"1:4":        "1 1 4",
		"250m:1.5:4": "0.25 1.5 4",
		"4:1":        "!in ascending order",
		"1:5:4":      "!in ascending order",
		"1:2:3:4":    "!MIN:START:MAX",
		"1:":         "!not a number of CPUs",
		"1-4":        "!not a number of CPUs",
		"0.01":       "!from 0.05 to 255",
		"1:256":      "!from 0.05 to 255",
	})
}

func TestParseMemory(t *testing.T) {
	checkParser(t, func(text string) (string, error) {
		slot, slots, err := parseMemory(text)
		return fmt.Sprint(&slot, slots), err
	}, map[string]string{
		"1Gi":             "128Mi {8 8 8}",
		"512Mi:4Gi":       "128Mi {4 4 32}",
		"0.5Gi:1.5Gi:2Gi": "128Mi {4 12 16}",
		"200Mi:1Gi":       "8Mi {25 25 128}",
		"1Gi:256Gi":       "512Mi {2 2 512}",
		"136Mi:64Gi":      "!use rounder sizes",
		"64Mi":            "!at least 128Mi",
		"2G":              "!did you mean 2Gi?",
		"512m":            "!did you mean 512Mi?",
		"2g":              "!did you mean 2Gi?",
		"2GB":             "!did you mean 2Gi?",
		"512":             "!needs a unit",
		"-1Gi":            "!not a usable number",
		"2Gi:1Gi":         "!in ascending order",
	})
}

func TestParsePublication(t *testing.T) {
	checkParser(t, func(text string) (string, error) {
		p, err := parsePublication(text)
		if err != nil {
			return "", err
		}
		return p.String(), err
	}, map[string]string{
		"5432":              "127.0.0.1:5432->5432/tcp",
		"15432:5432/tcp":    "127.0.0.1:15432->5432/tcp",
		"0:53/UDP":          "127.0.0.1:0->53/udp",
		"127.0.0.1:8080:80": "127.0.0.1:8080->80/tcp",
		"0.0.0.0:8080:80":   "0.0.0.0:8080->80/tcp",
		"[::]:53:53/udp":    "[::]:53->53/udp",
		"[2001:db8::1]::80": "[2001:db8::1]:0->80/tcp",
		"localhost:80:80":   "!\"localhost\" is not an IP address",
		"::1:80:80":         "![::]:5432:5432",
		"10.0.0.1:80":       "!expected [[ADDRESS:]HOST:]GUEST",
		"80/sctp":           "!expected [[ADDRESS:]HOST:]GUEST",
		"0":                 "!from 1 to 65535",
		"65536:80":          "!from 1 to 65535",
	})
}

func TestParseScale(t *testing.T) {
	g := &v1.Guest{
		CPUs: v1.CPUs{Min: 250, Max: 4000}, MemorySlotSize: v1.Quantity(512 * units.MiB),
		MemorySlots: v1.MemorySlots{Min: 1, Max: 8},
	}
	checkParser(t, func(text string) (string, error) {
		cpusText, memoryText, _ := strings.Cut(text, ",")
		cpus, slots, err := parseScale(g, cpusText, memoryText)
		return fmt.Sprint(cpus, slots), err
	}, map[string]string{
		"0.25,4Gi": "0.25 8",
		"4,":       "4 0",
		",512Mi":   "0 1",
		",":        "!specify --cpus",
		"4.5,":     "!outside the VM's bounds, 0.25 to 4",
		",5Gi":     "!outside the VM's bounds, 512Mi to 4Gi",
		",1200Mi":  "!try 1Gi or 1536Mi",
	})
}

func TestDefaultName(t *testing.T) {
	for image, want := range map[string]string{
		"postgres":                            "postgres",
		"example.com:5000/db/postgres:17":     "postgres",
		"postgres@sha256:abcd":                "postgres",
		"docker-archive:/tmp/My_App.tar.gz":   "my-app",
		"rootfs:build/root/":                  "root",
		"rootfs:.":                            "vm",
		strings.Repeat("a", 39) + "-and-more": strings.Repeat("a", 39),
	} {
		if got := defaultName(image); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}
