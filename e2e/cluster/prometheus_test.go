//go:build e2e && long

package cluster_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/bellows-vm/bellows/e2e/internal/cluster"
	"github.com/bellows-vm/bellows/e2e/internal/vmtest"
	"github.com/bellows-vm/bellows/internal/atomicfile"
)

const monitoringDir = "../../deploy/chart/monitoring/"

// discovery substitutes for kubernetes_sd_configs, which Debian's Prometheus is built without.
type discovery struct {
	Namespaces struct{ Names []string }
	Selectors  []struct{ Label, Field string }
}

func (s *namespace) discover(d discovery, file string) {
	type target struct {
		Targets []string          `json:"targets"`
		Labels  map[string]string `json:"labels"`
	}
	var pods corev1.PodList
	options := &client.ListOptions{
		Namespace: strings.Join(d.Namespaces.Names, ""), LabelSelector: vmtest.Must(labels.Parse(d.Selectors[0].Label))(s.T),
		FieldSelector: fields.ParseSelectorOrDie(d.Selectors[0].Field),
	}
	err, targets := s.cluster.Client.List(s.ctx, &pods, options), []target{}
	for _, p := range pods.Items {
		for _, port := range p.Spec.Containers[0].Ports {
			const prefix = "__meta_kubernetes_"
			meta := map[string]string{
				prefix + "namespace": p.Namespace, prefix + "pod_node_name": p.Spec.NodeName,
				prefix + "pod_container_port_name": port.Name,
			}
			for key, value := range p.Labels {
				meta[prefix+"pod_label_"+regexp.MustCompile(`\W`).ReplaceAllString(key, "_")] = value
			}
			targets = append(targets, target{[]string{fmt.Sprint(p.Status.PodIP, ":", port.ContainerPort)}, meta})
		}
	}
	if err := errors.Join(err, atomicfile.Write(file, vmtest.Must(json.Marshal(targets))(s.T), 0o600)); err != nil {
		s.Fatal(err)
	}
}

// prometheus starts one on the control plane's machine, with the chart's files. It returns a
// function that counts the series of a query, which is -1 until it answers.
func (s *namespace) prometheus() func(query string) int {
	dir, address := s.TempDir(), cluster.ListenAddress(9090)
	var chart struct {
		Jobs []struct {
			Name      string          `json:"job_name"`
			Discovery []discovery     `json:"kubernetes_sd_configs"`
			Relabel   json.RawMessage `json:"relabel_configs"`
		} `json:"scrape_configs"`
	}
	err := yaml.Unmarshal(vmtest.Must(os.ReadFile(monitoringDir+"scrape.yaml"))(s.T), &chart)
	config := fmt.Sprintf("global: {scrape_interval: 2s, evaluation_interval: 2s}\nrule_files: [%q]\nscrape_configs:\n",
		vmtest.Must(filepath.Abs(monitoringDir+"alerts.yaml"))(s.T))
	for _, job := range chart.Jobs {
		config += fmt.Sprintf("- {job_name: %s, file_sd_configs: [{files: [%[1]s.json]}], relabel_configs: %s}\n",
			job.Name, job.Relabel)
	}
	if err := errors.Join(err, os.WriteFile(dir+"/config", []byte(config), 0o600)); err != nil {
		s.Fatal(err)
	}
	ctx, stop := context.WithCancel(s.ctx)
	cmd := s.cluster.Command(ctx, "cp", "env", "-i", vmtest.Must(exec.LookPath("prometheus"))(s.T),
		"--config.file", dir+"/config", "--storage.tsdb.path", dir+"/data", "--web.listen-address",
		address.String(), "--log.level=warn")
	cmd.Stderr = s.Output()
	if cmd.Start() != nil {
		s.Fatal("Prometheus did not start")
	}
	s.Cleanup(func() {
		stop()
		_ = cmd.Wait()
	})
	web := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return s.cluster.Dial(ctx, "cp", address)
		},
	}}
	return func(query string) int {
		for _, job := range chart.Jobs {
			s.discover(job.Discovery[0], dir+"/"+job.Name+".json")
		}
		var answer struct {
			Data struct{ Result []json.RawMessage }
		}
		response, err := web.PostForm("http://prometheus/api/v1/query", url.Values{"query": {query}})
		if err != nil {
			return -1
		}
		defer response.Body.Close()
		if response.StatusCode == http.StatusServiceUnavailable {
			return -1
		} else if response.StatusCode != http.StatusOK {
			s.Fatalf("Prometheus refuses %s", query)
		}
		_ = json.NewDecoder(response.Body).Decode(&answer)
		return len(answer.Data.Result)
	}
}
