package manifest_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/internal/manifest"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

const plain = `apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata:
  name: db
spec:
  enableAcceleration: false
  guest:
    cpus: {min: 0.25, use: 1, max: 4}
    memorySlotSize: 1Gi
    memorySlots: {min: 2, use: 2, max: 8}
    rootDisk:
      image: pg
    env:
      - name: MOOD
        value: "a/😀"
    ports:
      - port: 5432
`

const plainJSON = `{"apiVersion":"vm.neon.tech/v1","kind":"VirtualMachine","metadata":{"name":"db"},
"spec":{"enableAcceleration":false,"guest":{"cpus":{"min":0.25,"use":1,"max":4},"memorySlotSize":"1Gi",
"memorySlots":{"min":2,"use":2,"max":8},"rootDisk":{"image":"pg"},
"env":[{"name":"MOOD","value":"a\/\ud83d\ude00"}],"ports":[{"port":5432}]}}}`

// edit returns plain with pairs of old and new text replaced.
func edit(pairs ...string) string {
	text := plain
	for i := 0; i < len(pairs); i += 2 {
		if !strings.Contains(text, pairs[i]) {
			panic("the manifest has no " + pairs[i])
		}
		text = strings.Replace(text, pairs[i], pairs[i+1], 1)
	}
	return text
}

func mustRead(t *testing.T, text string) *manifest.File {
	t.Helper()
	file, err := manifest.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func refusal(t *testing.T, text string) string {
	t.Helper()
	file, err := manifest.Read(strings.NewReader(text))
	if err == nil {
		t.Fatalf("the manifest was accepted, with %d VMs", len(file.VMs))
	}
	return err.Error()
}

func littleEndianUTF16(text string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

// The reference is the parser that kubectl uses.
func TestEveryNeonVMFieldIsKept(t *testing.T) {
	data, err := os.ReadFile("testdata/every-field.yaml")
	if err != nil {
		t.Fatal(err)
	}
	file := mustRead(t, string(data))
	documents := strings.Split(string(data), "\n---\n")
	for i, object := range []any{file.VMs[0], file.Migrations[0]} {
		var want, got any
		written, err := json.Marshal(object)
		if err != nil || yaml.Unmarshal([]byte(documents[i]), &want) != nil || json.Unmarshal(written, &got) != nil {
			t.Fatalf("document %d cannot be compared: %v", i+1, err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("document %d (-written +read):\n%s", i+1, diff)
		}
	}
	var idle []string
	for _, warning := range file.Warnings {
		field, _, _ := strings.Cut(strings.TrimPrefix(warning, "VirtualMachine/db: "), " has no effect: ")
		idle = append(idle, field)
	}
	want := []string{
		"spec.guest.rootDisk.execute", "spec.qmp", "spec.qmpManual", "spec.extraNetwork.multusNetwork",
	}
	if diff := cmp.Diff(want, idle); diff != "" {
		t.Errorf("warnings (-want +got):\n%s", diff)
	}
}

func TestSpellingsOfOneManifest(t *testing.T) {
	want := mustRead(t, plain)
	if g := want.VMs[0].Spec.Guest; g.CPUs != (v1.CPUs{Min: 250, Use: 1000, Max: 4000}) || g.Ports[0].Protocol != "TCP" ||
		g.Env[0].Value != "a/😀" || len(want.Warnings) > 0 {
		t.Fatalf("read %+v with warnings %q", g, want.Warnings)
	}
	for name, text := range map[string]string{
		"CRLF":               strings.ReplaceAll(plain, "\n", "\r\n"),
		"BOM":                "\ufeff" + plain,
		"UTF-16":             littleEndianUTF16(plain),
		"no last newline":    strings.TrimSpace(plain),
		"JSON":               plainJSON,
		"JSON with a BOM":    "\ufeff" + plainJSON,
		"JSON with tabs":     strings.ReplaceAll(plainJSON, "\n", "\n\t\t"),
		"empty documents":    "---\n# nothing\n---\n" + plain + "---\n...\n",
		"quoted numbers":     edit("0.25", `"0.25"`, "use: 1", "use: '1'", "5432", `"5432"`, "max: 8", `max: "8"`),
		"millicores":         edit("0.25", "250m", "use: 1", "use: 1000m"),
		"decimal points":     edit("max: 4", "max: 4.0", "max: 8", "max: 8.0"),
		"quoted boolean":     edit("false", `"false"`),
		"YAML 1.1 boolean":   edit("false", "no"),
		"nulls":              edit("  guest:", "  tls:\n  disks: null\n  guest:"),
		"anchor":             edit("min: 2, use: 2", "min: &n 2, use: *n"),
		"own field beats <<": edit("min: 2, use: 2, max: 8", "max: 8, <<: {min: 2, use: 2, max: 3}"),
		"first << wins":      edit("min: 2, use: 2, max: 8", "<<: [{min: 2, max: 8}, {use: 2, max: 3}]"),
		"merged kind":        edit("kind: VirtualMachine", "<<: {kind: VirtualMachine}"),
		"List":               `{"apiVersion":"v1","kind":"List","items":[` + plainJSON + `]}`,
		"VirtualMachineList": `{"apiVersion":"vm.neon.tech/v1","kind":"VirtualMachineList","items":[` + plainJSON + `]}`,
		"alias as List item": "apiVersion: v1\nkind: List\ntemplate: &vm\n  " + strings.ReplaceAll(plain, "\n", "\n  ") +
			"\nitems: [*vm]",
		"null creation time":  edit("  name: db", "  name: db\n  creationTimestamp: null"),
		"another unit of 1Gi": edit("1Gi", "1024Mi"),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(want, mustRead(t, text)); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestUnquotedTextIsKeptAsTyped(t *testing.T) {
	for _, value := range []string{"1.10", "007", "true", "1e3"} {
		file := mustRead(t, edit(`"a/😀"`, value))
		if got := file.VMs[0].Spec.Guest.Env[0].Value; got != value {
			t.Errorf("%s was read as %q", value, got)
		}
		if len(file.Warnings) != 1 || !strings.Contains(file.Warnings[0], "spec.guest.env[0].value is read as the text") {
			t.Errorf("%s: warnings are %q", value, file.Warnings)
		}
	}
}

func TestSeveralDocuments(t *testing.T) {
	file := mustRead(t, strings.Join([]string{
		plain,
		"{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {anything: 1}}\n",
		"{apiVersion: kubevirt.io/v1, kind: VirtualMachine, metadata: {name: theirs}}\n",
		edit("name: db", "name: db\n  namespace: other"),
		"{apiVersion: vm.neon.tech/v1, kind: VirtualMachineMigration, metadata: {name: db}, spec: {vmName: db}}\n",
	}, "---\n"))
	if len(file.VMs) != 2 || len(file.Migrations) != 1 ||
		!cmp.Equal(file.Skipped, []string{"Service/db", "VirtualMachine/theirs"}) {
		t.Errorf("read %d VMs and %d migrations, and skipped %q", len(file.VMs), len(file.Migrations), file.Skipped)
	}
}

func TestOneMistakeGivesOneMessage(t *testing.T) {
	for name, c := range map[string]struct{ text, want string }{
		"typing error": {edit("memorySlotSize", "memorySlotsSize"),
			`spec.guest.memorySlotsSize: unknown field; did you mean "memorySlotSize"? (line 9)`},
		"singular":       {edit("cpus:", "cpu:"), `did you mean "cpus"?`},
		"wrong case":     {edit("enableAcceleration", "ENABLEACCELERATION"), `did you mean "enableAcceleration"?`},
		"camel case":     {edit("enableAcceleration", "serviceLinks"), `did you mean "service_links"?`},
		"nothing near":   {edit("use: 1", "preferred: 1"), "unknown field; the fields here are max, min, use"},
		"field twice":    {edit("use: 1", "use: 1, use: 2"), "spec.guest.cpus.use: given twice (line 8)"},
		"spec twice":     {plain + "spec: {}\n", "spec: given twice (line 18)"},
		"tab":            {edit("    rootDisk", "\trootDisk"), "line 11 is indented with a tab"},
		"no-break space": {edit("kind: ", "kind:\u00a0"), "line 2 has a no-break space"},
		"code fence":     {"```yaml\n" + plain + "```\n", "line 1 is a Markdown code fence"},
		"decimal size":   {edit("1Gi", "1G"), "1G is a decimal size, so you may mean 1Gi"},
		"lower-case":     {edit("1Gi", "1gi"), `"1gi" is not a quantity; did you mean 1Gi?`},
		"size with B":    {edit("1Gi", "512 MB"), "did you mean 512Mi?"},
		"huge exponent":  {edit("1Gi", "1e999999999"), "is not a quantity"},
		"decimal comma":  {edit("0.25", `"0,25"`), `"0,25" is not a number of CPUs`},
		"half a slot":    {edit("use: 2", "use: 2.5"), `spec.guest.memorySlots.use: expected a whole number, found "2.5"`},
		"overflow":       {edit("5432", "4294972728"), "spec.guest.ports[0].port: expected a whole number"},
		"not a boolean":  {edit("false", "maybe"), `expected true or false, found "maybe"`},
		"empty boolean":  {edit("false", `""`), `expected true or false, found ""`},
		"list for text":  {edit("image: pg", "image: [pg]"), "spec.guest.rootDisk.image: expected text, found a list"},
		"text for list":  {edit("    env:", "    args: a b\n    env:"), `spec.guest.args: expected a list, found "a b"`},
		"text for group": {edit("rootDisk:\n      image: pg", "rootDisk: pg"),
			`spec.guest.rootDisk: expected an object, found "pg"`},
		"no kind":        {edit("kind: VirtualMachine\n", ""), "document 1: apiVersion and kind are required"},
		"wrong kind":     {edit("VirtualMachine", "Virtualmachine"), `kind: Unsupported value: "Virtualmachine"`},
		"wrong version":  {edit("tech/v1", "tech/v2"), `apiVersion: Unsupported value: "vm.neon.tech/v2"`},
		"mistyped group": {edit("neon.tech", "neon.teck"), `apiVersion: Unsupported value: "vm.neon.teck/v1"`},
		"not an object":  {"- a\n- b\n", "document 1: expected an object with apiVersion and kind"},
		"name twice":     {plain + "---\n" + plain, `metadata.name: Duplicate value: "db"`},
		"List of no list": {
			"apiVersion: v1\nkind: List\nitems:\n  kind: VirtualMachine\n", "items: expected a list, found an object (line 4)",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := refusal(t, c.text); !strings.Contains(got, c.want) || strings.Contains(got, "\n") {
				t.Errorf("got:\n%s\nwant one line with: %s", got, c.want)
			}
		})
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	got := refusal(t, edit("env:", "envs:", "5432", "http", "use: 2", "use: 9")+
		"---\n{apiVersion: vm.neon.tech/v1, kind: VirtualMachineMigration, metadata: {name: move}}\n")
	want := `VirtualMachine/db: spec.guest.envs: unknown field; did you mean "env"? (line 13)
VirtualMachine/db: spec.guest.ports[0].port: expected a whole number, found "http" (line 17)
VirtualMachine/db: spec.guest.memorySlots.use: Invalid value: 9: must be from min (2) to max (8)
VirtualMachineMigration/move: spec.vmName: Required value`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAliasesCannotMultiplyTheWork(t *testing.T) {
	many := func(item string) string { return strings.Repeat(", "+item, 3000) }
	var keys string
	for i := range 3000 {
		keys += fmt.Sprintf("k%d: 1, ", i)
	}
	merges, lists := "&m0 {min: 2}", "&l0 {apiVersion: v1, kind: List}"
	for i := range 40 {
		merges += fmt.Sprintf(", &m%d {<<: [*m%d, *m%[2]d]}", i+1, i)
		lists += fmt.Sprintf(", &l%d {apiVersion: v1, kind: List, items: [*l%d, *l%[2]d]}", i+1, i)
	}
	for name, text := range map[string]string{
		"lists of lists":           plain + "  extraInitContainers: [&c {args: [a" + many("a") + "]}" + many("*c") + "]",
		"long text":                plain + "    args: [&a " + strings.Repeat("a", 1<<20) + many("*a") + "]",
		"unknown fields":           plain + "  tolerations: [&t {" + keys + "}" + many("*t") + "]",
		"merges of merges":         edit("min: 2, use: 2", "<<: ["+merges+"]"),
		"merge of itself":          edit("{min: 2, use: 2, max: 8}", "&self {<<: *self}"),
		"document merges itself":   "&self {apiVersion: v1, kind: List, <<: *self}",
		"Lists of Lists":           "{apiVersion: v1, kind: List, items: [" + lists + "]}",
		"List holds itself":        "&self {apiVersion: v1, kind: List, items: [*self]}",
		"List holds its own items": "{apiVersion: v1, kind: List, items: &i [{apiVersion: v1, kind: List, items: *i}]}",
	} {
		t.Run(name, func(t *testing.T) {
			got := refusal(t, text)
			if !strings.Contains(got, "too large once its aliases are expanded") || len(got) > 200 {
				t.Errorf("got %d bytes: %.300s", len(got), got)
			}
		})
	}
}

func TestSizeLimit(t *testing.T) {
	largest := plain + "#" + strings.Repeat("x", 4<<20-len(plain)-1)
	mustRead(t, largest)
	if got := refusal(t, largest+"x"); got != "a manifest may be at most 4Mi" {
		t.Errorf("got %q", got)
	}
}
