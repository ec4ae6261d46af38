package render

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
)

func chart(manifest string) fstest.MapFS {
	return fstest.MapFS{
		"values.yaml":            {Data: []byte("vni: 16777215\nrequests: {cpu: 10m, memory: 64Mi}")},
		"crd.yaml":               {Data: []byte("---\nkind: CustomResourceDefinition")},
		"templates/_helpers.tpl": {Data: []byte(`{{ define "label" }}app: {{ quote . }}{{ end }}`)},
		"templates/NOTES.txt":    {Data: []byte("Not a manifest.")},
		"templates/a.yaml": {
			Data: []byte("\n---\n" + `{{ set (.Files.Get "crd.yaml" | fromYaml) "keep" true | toYaml }}`),
		},
		"templates/b.yaml": {Data: []byte(manifest)},
	}
}

func TestChart(t *testing.T) {
	got, err := Chart(chart(`{{ include "label" .Release.Namespace }}
vni: {{ int .Values.vni }}
requests:
  {{- toYaml .Values.requests | nindent 2 }}
`), "vms")
	if err != nil {
		t.Fatal(err)
	}
	const want = `---
keep: true
kind: CustomResourceDefinition
---
app: "vms"
vni: 16777215
requests:
  cpu: 10m
  memory: 64Mi
`
	if diff := cmp.Diff(want, got[0].Text+got[1].Text); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for manifest, want := range map[string]string{
		`{{ .Values.vin }}`:         `"vin"`,
		`{{ b64enc "x" }}`:          `"b64enc" not defined`,
		`{{ .Files.Get "absent" }}`: "absent",
	} {
		if _, err := Chart(chart(manifest), "vms"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", manifest, err, want)
		}
	}
}
