package command

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/cli/internal/backend"
	"github.com/bellows-vm/bellows/cli/internal/format"
	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

// outputFormat is the value of --output.
type outputFormat string

const (
	asJSON outputFormat = "json"
	asYAML outputFormat = "yaml"
	asWide outputFormat = "wide"
	asName outputFormat = "name"
)

type formatValue struct {
	format  *outputFormat
	allowed []string
}

func (v formatValue) String() string { return string(*v.format) }
func (formatValue) Type() string     { return "format" }

func (v formatValue) Set(value string) error {
	if !slices.Contains(v.allowed, value) {
		return fmt.Errorf("use %s", v.choices())
	}
	*v.format = outputFormat(value)
	return nil
}

func (v formatValue) choices() string {
	last := len(v.allowed) - 1
	return strings.Join(v.allowed[:last], ", ") + " or " + v.allowed[last]
}

// outputFlag registers --output, which accepts json, yaml and the given extra formats.
func outputFlag(cmd *cobra.Command, more ...outputFormat) *outputFormat {
	v := formatValue{format: new(outputFormat)}
	for _, f := range append(more, asJSON, asYAML) {
		v.allowed = append(v.allowed, string(f))
	}
	cmd.Flags().VarP(v, "output", "o", "print as "+v.choices())
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(v.allowed, cobra.ShellCompDirectiveNoFileComp))
	return v.format
}

// structured reports whether the format prints complete objects.
func (f outputFormat) structured() bool { return f == asJSON || f == asYAML }

func (f outputFormat) print(out io.Writer, object any) error {
	if f == asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(object)
	}
	data, err := yaml.Marshal(object)
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// vmTable prints VMs as they arrive. Its columns never get narrower, so that later rows line up.
type vmTable struct {
	out                 io.Writer
	format              outputFormat
	namespaces, cluster bool

	widths []int
	// shown holds each VM's last row, with a fixed age, to suppress repeats.
	shown map[backend.Key][]cell
}

type cell struct{ heading, text string }

func (t *vmTable) row(c backend.Event, now time.Time) (row []cell) {
	vm, s := c.VM, &c.VM.Status
	add := func(heading, text string) { row = append(row, cell{heading, cmp.Or(text, "-")}) }
	if t.namespaces {
		add("NAMESPACE", vm.Namespace)
	}
	status := format.Summary(vm)
	if c.Gone {
		status = "Deleted"
	}
	cpus, memory := formatCurrentSize(vm)
	add("NAME", vm.Name)
	add("STATUS", status)
	add("CPUS", cpus)
	add("MEMORY", memory)
	add("RESTARTS", strconv.Itoa(int(s.RestartCount+s.WorkloadRestartCount)))
	add("AGE", duration.HumanDuration(max(now.Sub(vm.CreationTimestamp.Time), 0)))
	add("PORTS", formatPorts(vm, t.cluster))
	if !t.cluster {
		add("NETWORKS", formatNetworks(vm.Spec.Network))
	}
	if t.format != asWide {
		return row
	}
	bounds := ""
	if a := vm.AutoscalingSettings(); a != nil {
		bounds = fmt.Sprintf("%s:%s,%s:%s", a.CPU.Min, a.CPU.Max, a.Memory.Min, a.Memory.Max)
	}
	add("AUTOSCALING", bounds)
	if t.cluster {
		add("NODE", s.Node)
		add("IP", cmp.Or(s.ExtraNetIP, s.PodIP))
	}
	add("RUNNER", s.PodName)
	add("IMAGE", vm.Spec.Guest.RootDisk.Image)
	add("LABELS", labels.Set(vm.Labels).String())
	return row
}

func (t *vmTable) print(changes ...backend.Event) error {
	if t.format.structured() {
		return t.printObjects(changes)
	}
	var lines [][]string
	if t.shown == nil && t.format != asName {
		lines = append(lines,
			pluck(t.row(backend.Event{VM: &v1.VirtualMachine{}}, time.Time{}), func(c cell) string { return c.heading }))
	}
	if t.shown == nil {
		t.shown = map[backend.Key][]cell{}
	}
	for _, c := range changes {
		key, timeless := backend.KeyOf(c.VM), t.row(c, time.Time{})
		if slices.Equal(t.shown[key], timeless) {
			continue
		}
		_, named := t.shown[key]
		t.shown[key] = timeless
		if c.Gone {
			delete(t.shown, key)
		}
		switch {
		case t.format != asName:
			lines = append(lines, pluck(t.row(c, time.Now()), func(c cell) string { return c.text }))
		case named:
		case t.namespaces:
			lines = append(lines, []string{key.Namespace + "/" + key.Name})
		default:
			lines = append(lines, []string{key.Name})
		}
	}
	return t.write(lines)
}

func (t *vmTable) printObjects(changes []backend.Event) error {
	for _, c := range changes {
		if c.Gone && c.VM.DeletionTimestamp == nil {
			c.VM = c.VM.DeepCopy()
			c.VM.DeletionTimestamp = new(metav1.Now())
		}
		if t.format == asYAML {
			fmt.Fprintln(t.out, "---")
		}
		if err := t.format.print(t.out, c.VM); err != nil {
			return err
		}
	}
	return nil
}

func (t *vmTable) write(lines [][]string) error {
	const gap = 3
	for _, line := range lines {
		if t.widths == nil {
			t.widths = make([]int, len(line))
		}
		for i, text := range line {
			t.widths[i] = max(t.widths[i], len(text))
		}
	}
	var all strings.Builder
	for _, line := range lines {
		last := len(line) - 1
		for i, text := range line[:last] {
			fmt.Fprintf(&all, "%-*s", t.widths[i]+gap, text)
		}
		fmt.Fprintln(&all, line[last])
	}
	_, err := io.WriteString(t.out, all.String())
	return err
}

func pluck[T any](items []T, part func(T) string) (texts []string) {
	for _, item := range items {
		texts = append(texts, part(item))
	}
	return texts
}
