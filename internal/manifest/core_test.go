package manifest_test

import (
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/internal/manifest"
)

func TestSecretsAreReadAndNeverQuoted(t *testing.T) {
	const head = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n"
	file, err := manifest.Read(strings.NewReader(head + "data: {a: AP8=}\nstringData: {b: 7531}"))
	if err != nil {
		t.Fatal(err)
	}
	if s := file.Secrets[0]; string(s.Data["a"]) != "\x00\xff" || s.StringData["b"] != "7531" ||
		len(file.Warnings) != 1 || strings.Contains(file.Warnings[0], "7531") {
		t.Errorf("read %+v, with the warnings %q", s, file.Warnings)
	}
	for body, want := range map[string]string{
		"data: {a: hunter2!}": "data[a]: expected base64; " +
			"plain text goes under stringData",
		"stringData: hunter2":                                        "stringData: expected an object, found a value",
		"stringData: {../a: hunter2}":                                "stringData: Invalid value",
		"stringData: {a:hunter2}":                                    "the space after a colon",
		"stringData:\n  a: !hunter2":                                 "put the value in quotes",
		"stringData:\n  a: &hunter2":                                 "put the value in quotes",
		"stringData:\n  a: *hunter2":                                 "put the value in quotes",
		"stringData: {a: hunter2" + strings.Repeat("x", 1<<20) + "}": "the limit is 1Mi",
	} {
		if _, err := manifest.Read(strings.NewReader(head + body)); err == nil || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40s: %.200v", body, err)
		}
	}
}

func TestMistypedSources(t *testing.T) {
	if _, err := manifest.Read(strings.NewReader("{apiVersion: v1, kind: ConfigMap}")); err == nil ||
		!strings.Contains(err.Error(), "metadata.name: Required") {
		t.Errorf("with no name: %v", err)
	}
	for kind, warnings := range map[string]int{
		"Configmap": 1, "Secrets": 1, "Service": 0, "PersistentVolume": 0, "Pod": 0,
	} {
		if file := mustRead(t, "{apiVersion: v1, metadata: {name: a}, kind: "+kind+"}"); len(file.Warnings) != warnings ||
			len(file.Skipped) != 1 {
			t.Errorf("%s: %+v", kind, file)
		}
	}
}
