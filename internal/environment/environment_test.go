package environment

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/guestapi"
	"github.com/bellows-vm/bellows/proto/runnerapi"
)

func TestAFileIsReadAsDockerDoes(t *testing.T) {
	lookup := func(name string) (string, bool) { return "outer", name == "SET" }
	const clean = "# comment\nA=\"b\" # c $D \n\n\t E==\nSET\nUNSET\nF=\n"
	const want = `A="b" # c $D |E==|SET=outer|F=|`
	for text, want := range map[string]string{
		clean: want, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"): want, strings.TrimSpace(clean): want,
		"A=1\nexport B=hunter2":      "line 2: the name has a space in it: write NAME=value, without export",
		"=hunter2":                   "line 1: there is no name before the =",
		"\n\nA=hunter2\xff":          "line 3: it is not UTF-8",
		"A=hunter2\x00":              "line 1: it has a NUL character",
		strings.Repeat("#", 1<<20+1): "it is larger than the limit of 1Mi",
	} {
		lines, err := ReadFile(strings.NewReader(text), lookup)
		got := ""
		for _, line := range lines {
			got += line.Name + "=" + line.Value + "|"
		}
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%.40q gives %q, want %q", text, got, want)
		}
	}
}

func TestValuesThatNoProcessCanHaveAreRefusedByName(t *testing.T) {
	sources := []runnerapi.EnvSource{{Disk: "d", Object: "Secret/s", Variable: "A", Key: "k", Required: true}}
	for value, want := range map[string]string{
		"hunter2\x00": "NUL", "hunter2\xff": "not UTF-8", strings.Repeat("hunter2", 20000): "limit of 128Ki", "": "no key",
	} {
		files := map[string][]guestapi.File{}
		if value != "" {
			files["d"] = []guestapi.File{{Path: "k", Data: []byte(value)}}
		}
		_, err := Resolve(guestapi.Workload{}, sources, files)
		got := fmt.Sprint(err)
		if !strings.Contains(got, want) || !strings.Contains(got, "Secret/s") || !strings.Contains(got, `"k"`) ||
			strings.Contains(got, "hunter2") {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
