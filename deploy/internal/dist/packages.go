package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/bellows-vm/bellows/deploy/internal/render"
	"github.com/bellows-vm/bellows/internal/kernel"
)

const control = `Package: bellows
Version: %s
Architecture: amd64
Maintainer: The Bellows project
Section: admin
Priority: optional
Depends: qemu-system-x86 (>= 1:7.2), qemu-utils, e2fsprogs, init-system-helpers
Recommends: ca-certificates, passt
Description: container images as virtual machines that resize, migrate and sleep
 Runs a container image under QEMU, on one host or in Kubernetes, and grows,
 shrinks, migrates and suspends it while its connections stay open.
`

// hostPackages writes the tarball and the .deb, which hold the same tree.
func (r Release) hostPackages() error {
	deb, tarball := filepath.Join(r.scratch, "deb"), filepath.Join(r.scratch, "tarball")
	name := "bellows_" + r.version.String()
	prefix := filepath.Join(tarball, name)
	err := errors.Join(
		Install(r.Root, prefix),
		os.CopyFS(filepath.Join(prefix, libDir, kernel.PackagedDir), os.DirFS(r.Kernel)),
		r.manual(filepath.Join(prefix, "share/doc/bellows")))
	if err != nil {
		return err
	}
	err = errors.Join(
		r.pack(name+"_linux_amd64.tar.gz", tarball),
		write(filepath.Join(deb, "DEBIAN", "control"), fmt.Appendf(nil, control, r.version.debian()), 0o644),
		writeMaintainerScripts(filepath.Join(deb, "DEBIAN")),
		os.Rename(prefix, filepath.Join(deb, "usr")))
	if err != nil {
		return err
	}
	if out, err := exec.Command("dpkg-deb", "--root-owner-group", "-Zgzip", "-z4", "--build",
		deb, filepath.Join(r.out, name+"_amd64.deb")).CombinedOutput(); err != nil {
		return fmt.Errorf("dpkg-deb: %w: %s", err, out)
	}
	return nil
}

// manual copies the pages, and the manifests and settings that they link to.
func (r Release) manual(dir string) (err error) {
	for _, pattern := range []string{"LICENSE", "*.md", "docs/*.md", "docs/*.svg", "docs/*/*.md", "examples/*.yaml",
		"deploy/chart/values.yaml", "deploy/chart/monitoring/*"} {
		names, _ := fs.Glob(os.DirFS(r.Root), pattern)
		for _, name := range names {
			err = errors.Join(err, copyFile(filepath.Join(r.Root, name), filepath.Join(dir, name), 0o644))
		}
	}
	return err
}

const krew = `apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: bellows
spec:
  version: v%s
  shortDescription: Inspect, enter, resize and migrate Bellows VMs
  description: Works on the VirtualMachines of a cluster that has Bellows installed.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: %q
      sha256: %q
      bin: kubectl-bellows
`

func (r Release) plugin() error {
	dir, name := filepath.Join(r.scratch, "plugin"), fmt.Sprintf("kubectl-bellows_%s_linux_amd64.tar.gz", r.version)
	err := errors.Join(
		copyFile(filepath.Join(r.Root, "bin", "kubectl-bellows"), filepath.Join(dir, "kubectl-bellows"), 0o755),
		copyFile(filepath.Join(r.Root, "LICENSE"), filepath.Join(dir, "LICENSE"), 0o644),
		r.pack(name, dir))
	if err != nil {
		return err
	}
	sum, err := r.sum(name)
	return errors.Join(err,
		write(filepath.Join(r.out, "krew.yaml"), fmt.Appendf(nil, krew, r.version, r.URL+"/"+name, sum), 0o644))
}

const chartDir = "deploy/chart"

// chart writes the Helm chart and its plain manifests, with this release's images as their defaults.
func (r Release) chart() error {
	dir := filepath.Join(r.scratch, "chart", "bellows")
	err := errors.Join(
		os.CopyFS(dir, os.DirFS(filepath.Join(r.Root, chartDir))),
		set(filepath.Join(dir, "Chart.yaml"), "version", r.version.String()),
		set(filepath.Join(dir, "values.yaml"), "  registry", r.Registry),
		set(filepath.Join(dir, "values.yaml"), "  tag", r.Tag),
		r.pack(fmt.Sprintf("bellows-%s.tgz", r.version), filepath.Dir(dir)))
	if err != nil {
		return err
	}
	files, err := render.Install(dir)
	for name, manifests := range files {
		err = errors.Join(err, write(filepath.Join(r.out, name), []byte(manifests), 0o644))
	}
	return err
}

// set changes one line of YAML, and keeps the comments that document the values.
func set(path, key, value string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	line := regexp.MustCompile("(?m)^" + key + ": .*$")
	if n := len(line.FindAll(text, -1)); n != 1 {
		return fmt.Errorf("%s has %q %d times", path, key, n)
	}
	return write(path, line.ReplaceAllLiteral(text, []byte(key+": "+strconv.Quote(value))), 0o644)
}
