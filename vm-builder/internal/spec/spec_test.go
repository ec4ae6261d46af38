package spec

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/bellows-vm/bellows/proto/vmimage"
	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestEverySpellingGivesTheSameSpec(t *testing.T) {
	const clean = `commands:
  - name: "1"
    sysvInitAction: once
    shell: |
      /bin/echo "$A" \/ 😀
shutdownHook: |
  /bin/echo "$A" \/ 😀
files:
  - {filename: ./a, content: ""}
`
	const script = `/bin/echo "$A" \/ 😀` + "\n"
	const escaped = `"\/bin\/echo \"$A\" \\/ \ud83d\ude00\n"`
	want := Spec{
		Commands:     []vmimage.Command{{Name: "1", Action: vmimage.Once, Script: script}},
		ShutdownHook: script, Files: []File{{Name: "a", Mode: 0o644}},
	}
	for what, text := range map[string]string{
		"clean":           clean,
		"Windows":         "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"empty documents": "# first\n---\n---\n" + clean + "---\n# last\n",
		"anchor": "shutdownHook: &s |\n  " + script +
			"commands: [{name: 1, sysvInitAction: once, shell: *s}]\nfiles: [{filename: a, content: ''}]",
		"JSON": "\ufeff{\n\t\"commands\": [{\"name\":\"1\",\"sysvInitAction\":\"once\",\"shell\":" + escaped + "}],\n\t" +
			`"shutdownHook":` + escaped + `,"files":[{"filename":"a","content":""}]}`,
	} {
		got, err := parse([]byte(text))
		if diff := cmp.Diff(want, got, cmp.AllowUnexported(File{})); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", what, err, diff)
		}
	}
}

func TestBadSpec(t *testing.T) {
	for text, want := range map[string]string{
		"merge: a\nshutdownhook: b":                 `line 2: unknown key "shutdownhook": use commands, shutdownHook`,
		"commands: [{run: a}]":                      `unknown key "run": use name, user`,
		"commands: a":                               "line 1: expected a list",
		"commands:\n\t- name: a":                    "line 2 is indented with a tab",
		"merge:\u00a0a\nbuild: b":                   "line 1 has a no-break space",
		"merge: a\n---\nbuild: b":                   "several documents",
		"merge: a\nmerge: b":                        "already defined",
		"commands: [{sysvInitAction: boot}]":        `name is required; commands[0].sysvInitAction is "boot"`,
		`shutdownHook: "a\0"`:                       "no NUL",
		"files: [{filename: ../a, content: b}]":     "inside the build context",
		"files: [{filename: a}]":                    "either content or hostPath",
		"files: [&f {filename: a, content: b}, *f]": "listed twice",
		strings.Repeat("#", 1<<20+1):                "limit of 1Mi",
	} {
		_, err := parse([]byte(text))
		it.WantError(t, err, want)
	}
}

func TestOnlyPlainCopiesDoWithoutAnEngine(t *testing.T) {
	const engine = "engine"
	for merge, want := range map[string]string{
		"# nothing\n":                      "",
		"copy a \\\n# note\n  ./b /etc/\n": "a /etc/ 644 0:0;b /etc/ 755 0:0;",
		`COPY --chmod=4711 ["a", "/x y"]`:  "a /x y 4711 0:0;",
		"COPY --chown=7 a x":               "a x 644 7:7;",
		"COPY --chown=7:8 a x":             "a x 644 7:8;",
		"COPY --chown=pg a x":              engine,
		"COPY --from=stage a x":            engine,
		"COPY a $HOME":                     engine,
		"COPY * /":                         engine,
		"COPY a b /file":                   engine,
		"COPY absent /":                    engine,
		"COPY a /\nRUN true":               engine,
	} {
		copies, plain := Spec{Merge: merge, Files: []File{{Name: "a", Mode: 0o644}, {Name: "b", Mode: 0o755}}}.Copies()
		var got strings.Builder
		if !plain {
			got.WriteString(engine)
		}
		for _, c := range copies {
			fmt.Fprintf(&got, "%s %s %o %d:%d;", c.File.Name, c.To, c.Mode, c.UID, c.GID)
		}
		if got.String() != want {
			t.Errorf("%q gives %q, want %q", merge, &got, want)
		}
	}
}
