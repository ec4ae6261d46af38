package apt

import (
	"fmt"
	"strings"
)

// Package is one version of a package.
type Package struct {
	Name    string
	Version string
	// Depends names what it needs, without versions, and only the first of any alternatives.
	Depends []string
}

// Dependency returns the first dependency whose name has the prefix. That is how a
// metapackage leads to the package with the files.
func (p Package) Dependency(prefix string) (string, error) {
	for _, name := range p.Depends {
		if strings.HasPrefix(name, prefix) {
			return name, nil
		}
	}
	return "", fmt.Errorf("%s %s depends on no %s* package", p.Name, p.Version, prefix)
}

// parsePackages reads the output of apt-cache show.
func parsePackages(text string) map[string]Package {
	packages := map[string]Package{}
	for stanza := range strings.SplitSeq(text, "\n\n") {
		var p Package
		for line := range strings.SplitSeq(stanza, "\n") {
			switch field, value, _ := strings.Cut(line, ": "); field {
			case "Package":
				p.Name = value
			case "Version":
				p.Version = value
			case "Depends":
				for dependency := range strings.SplitSeq(value, ", ") {
					name, _, _ := strings.Cut(dependency, " ")
					p.Depends = append(p.Depends, name)
				}
			}
		}
		if p.Name != "" {
			packages[p.Name] = p
		}
	}
	return packages
}
