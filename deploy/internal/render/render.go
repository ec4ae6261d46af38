// Package render renders a Helm chart that keeps to a small part of Helm's template language,
// so that generating files from the chart takes nothing but Go.
package render

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"
	"text/template"

	"sigs.k8s.io/yaml"
)

// Manifest is the YAML documents that one template renders.
type Manifest struct{ Template, Text string }

// Chart returns a chart's manifests for its default values, in the order of their files' names.
func Chart(chart fs.FS, namespace string) ([]Manifest, error) {
	defaults, err := fs.ReadFile(chart, "values.yaml")
	if err != nil {
		return nil, err
	}
	values, err := fromYAML(string(defaults))
	if err != nil {
		return nil, fmt.Errorf("values.yaml: %w", err)
	}
	// Unlike Helm, refuse a value that is misspelt.
	templates := template.New("").Option("missingkey=error")
	if _, err := templates.Funcs(functions(templates)).ParseFS(chart, "templates/*"); err != nil {
		return nil, err
	}
	manifests, err := fs.Glob(chart, "templates/*.yaml")
	if err != nil {
		return nil, err
	}

	scope := map[string]any{"Values": values, "Files": files{chart}, "Release": map[string]any{"Namespace": namespace}}
	var out []Manifest
	for _, file := range manifests {
		text, err := execute(templates, path.Base(file), scope)
		if err != nil {
			return nil, err
		}
		text = strings.TrimSpace(text)
		if text != "" {
			out = append(out, Manifest{file, "---\n" + strings.TrimPrefix(text, "---\n") + "\n"})
		}
	}
	return out, nil
}

func execute(templates *template.Template, name string, scope any) (string, error) {
	var text strings.Builder
	err := templates.ExecuteTemplate(&text, name, scope)
	return text.String(), err
}

// functions returns those of Helm's functions that the chart uses.
func functions(templates *template.Template) template.FuncMap {
	return template.FuncMap{
		"include":    func(name string, scope any) (string, error) { return execute(templates, name, scope) },
		"fromYaml":   fromYAML,
		"toYaml":     toYAML,
		"int":        func(n float64) int { return int(n) },
		"list":       func(items ...any) []any { return items },
		"quote":      func(s string) string { return fmt.Sprintf("%q", s) },
		"regexMatch": regexp.MatchString,
		"fail":       func(message string) (string, error) { return "", errors.New(message) },
		"nindent": func(width int, s string) string {
			return strings.ReplaceAll("\n"+s, "\n", "\n"+strings.Repeat(" ", width))
		},
		"hasKey": func(m map[string]any, key string) bool {
			_, has := m[key]
			return has
		},
		"set": func(m map[string]any, key string, value any) map[string]any {
			m[key] = value
			return m
		},
	}
}

func fromYAML(text string) (m map[string]any, err error) {
	err = yaml.Unmarshal([]byte(text), &m)
	return m, err
}

func toYAML(value any) (string, error) {
	text, err := yaml.Marshal(value)
	return strings.TrimSuffix(string(text), "\n"), err
}

// files is Helm's .Files.
type files struct{ chart fs.FS }

func (f files) Get(name string) (string, error) {
	data, err := fs.ReadFile(f.chart, name)
	return string(data), err
}
