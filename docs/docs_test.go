// Package docs_test holds the manual to the product. The commands' own packages check their
// command lines, and the tests on real VMs run the walk-throughs.
package docs_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/internal/fixture"
	"github.com/bellows-vm/bellows/internal/manifest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var pages = must(fixture.Manual(".."))

func read(name string) string { return string(must(os.ReadFile("../" + name))) }

// each fails if the manual has no match at all, since the pattern must then be wrong.
func each(t *testing.T, pattern string, check func(page fixture.Page, match []string)) {
	found := false
	for _, page := range pages {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(page.Text, -1) {
			found = true
			check(page, match)
		}
	}
	if !found {
		t.Errorf("nothing matches %s", pattern)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	punctuation := regexp.MustCompile(`[^a-z0-9 \n#_-]`)
	each(t, `\]\(([^):#]*)(?:#([^)]*))?\)`, func(page fixture.Page, m []string) {
		target := page.Path
		if m[1] != "" {
			target = path.Join(path.Dir(page.Path), m[1])
		}
		_, err := os.Stat("../" + target)
		if err != nil || m[2] != "" && !strings.Contains(
			strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(read(target)), ""), " ", "-"), "#-"+m[2]+"\n") {
			t.Errorf("%s: %s leads nowhere", page.Path, m[0])
		}
	})
}

func TestTheREADMEListsEveryPage(t *testing.T) {
	for _, page := range pages {
		if page.Path != "README.md" && !strings.Contains(read("README.md"), "]("+page.Path+")") {
			t.Errorf("%s is missing", page.Path)
		}
	}
}

func TestTheTestsThatAreNamedExist(t *testing.T) {
	var code strings.Builder
	_ = filepath.WalkDir("..", func(name string, _ fs.DirEntry, _ error) error {
		if strings.HasSuffix(name, "_test.go") {
			code.Write(must(os.ReadFile(name)))
		}
		return nil
	})
	each(t, "`((?:Test|Fuzz)[A-Z]\\w+)`", func(page fixture.Page, m []string) {
		if !strings.Contains(code.String(), "func "+m[1]+"(") {
			t.Errorf("%s: there is no %s", page.Path, m[1])
		}
	})
}

func TestTargetsExist(t *testing.T) {
	each(t, "(?m)(?:^|`)make ([a-z0-9-]+)", func(page fixture.Page, m []string) {
		if exec.Command("make", "-C", "..", "--dry-run", m[1]).Run() != nil {
			t.Errorf("%s: there is no target %s", page.Path, m[1])
		}
	})
}

func TestChartValuesExist(t *testing.T) {
	values := must(yaml.YAMLToJSON([]byte(read("deploy/chart/values.yaml"))))
	each(t, `--set (\S+)`, func(page fixture.Page, m []string) {
		for setting := range strings.SplitSeq(m[1], ",") {
			key, _, _ := strings.Cut(setting, "=")
			key, _, _ = strings.Cut(key, ".labels.")
			if _, err := must(jsonpatch.DecodePatch(
				[]byte(`[{"op":"remove","path":"/` + strings.ReplaceAll(key, ".", "/") + `"}]`))).Apply(values); err != nil {
				t.Errorf("%s: the chart has no value %s", page.Path, key)
			}
		}
	})
}

// A manifest that starts at its spec is a change to the example's.
func TestManifestsAreValid(t *testing.T) {
	example := must(yaml.YAMLToJSON([]byte(read("examples/postgres.yaml"))))
	each(t, "(?ms)(?:^```yaml\n|<<EOF\n)((?:spec:|\\{?apiVersion: vm).*?)^(?:```|EOF)",
		func(page fixture.Page, m []string) {
			text := m[1]
			if strings.HasPrefix(text, "spec:") {
				text = string(must(jsonpatch.MergePatch(example, must(yaml.YAMLToJSON([]byte(text))))))
			}
			if file, err := manifest.Read(strings.NewReader(text)); err != nil || len(file.Warnings)+len(file.Skipped) > 0 {
				t.Errorf("%s: %v, %+v in:\n%s", page.Path, err, file, m[1])
			}
		})
}
