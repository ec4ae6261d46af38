//go:build e2e && long

package cluster_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/metric"
)

func TestPrometheusHasTheSeriesOfTheDashboardAndAlerts(t *testing.T) {
	s := newNamespace(t)
	vmtest.Must(cluster.Output(exec.Command("promtool", "test", "rules", "testdata/alerts_test.yaml")))(t)
	series := s.prometheus()
	has := func(query string) {
		t.Helper()
		s.await(query, func() bool { return series(query) > 0 })
	}
	s.apply(smallVM("web",
		"  enableNetworkMonitoring: true\n  autoscaling: {startupBoost: {duration: 0s}, cpu: {shrinkAfter: 2s}}"))
	s.awaitSettled("web")
	web := fmt.Sprintf(`{namespace=%q, vm="web"`, s.name)
	has("bellows_vm_scaling_stage_seconds_count" + web + `, stage="confirm"} > 0`)
	// The source reports its final usage, so the usage metrics appear now.
	s.bellows("migrate", "web")
	has(`bellows_migrations_ended_total{phase="Succeeded"} > 0`)
	has(fmt.Sprintf(`sum(bellows_vms{namespace=%q}) == 1`, s.name))
	has("sum(bellows_node_runners) == 1")
	has("count(bellows_node_overlay_unreachable_peers == 0) == 2")

	for _, m := range metric.All {
		if m.Kind == metric.Histogram {
			m.Name += "_bucket"
		}
		has(m.Name)
	}
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	var alerts struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	var texts string
	for name, into := range map[string]any{"dashboard.json": &dashboard, "alerts.yaml": &alerts} {
		text := vmtest.Must(os.ReadFile(monitoringDir + name))(t)
		texts += string(text)
		if yaml.Unmarshal(text, into) != nil {
			t.Fatalf("cannot read %s", name)
		}
	}
	for _, name := range regexp.MustCompile(`bellows_\w+`).FindAllString(texts, -1) {
		has(name)
	}
	variables, queries := strings.NewReplacer("$namespace", s.name, "$vm", "web", "$__rate_interval", "1m"), 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			has(variables.Replace(target.Expr))
			queries++
		}
	}
	for _, rule := range alerts.Groups[0].Rules {
		vmtest.Equal(t, "an answer to "+rule.Expr, series(rule.Expr) >= 0, true)
	}
	vmtest.Equal(t, "enough queries", queries > 20, true)
	vmtest.Equal(t, "alerts that fire", series(`ALERTS{alertstate="firing"}`), 0)

	t.Run("the chart offers them", func(t *testing.T) {
		out := vmtest.Must(cluster.Output(s.cluster.Helm(s.ctx, "template", "../../deploy/chart", "--show-only",
			"templates/monitoring.yaml",
			"--set", "monitoring.operator=true,monitoring.dashboard=true,monitoring.labels.release=mine")))(t)
		(&namespace{T: t}).wantContains("the objects", out, "kind: PodMonitor", "\n    release: mine\n",
			"\n        - alert: BellowsHasNoLeader", "\n      \"uid\": \"bellows\"")
	})
}
