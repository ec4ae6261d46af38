package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// unitDirs says where each directory of deploy/systemd goes. A user's manager looks in share under every usual prefix.
var unitDirs = map[string]string{"system": "lib/systemd/system", "user": "share/systemd/user"}

func installUnits(root, prefix string) (failed error) {
	for from, to := range unitDirs {
		from = filepath.Join(root, "deploy", "systemd", from)
		failed = errors.Join(failed, fs.WalkDir(os.DirFS(from), ".", func(name string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() {
				return err
			}
			return copyFile(filepath.Join(from, name), filepath.Join(prefix, to, name), 0o644)
		}))
	}
	return failed
}

// maintainerScripts enable the unit once, and remember if the operator disables it. An upgrade leaves it running,
// since its stop is that of every VM.
var maintainerScripts = map[string]string{
	"postinst": `if [ "$1" = configure ]; then
	if deb-systemd-helper --quiet was-enabled bellows.service; then
		deb-systemd-helper enable bellows.service
	else
		deb-systemd-helper update-state bellows.service
	fi
	if [ -d /run/systemd/system ]; then
		systemctl daemon-reload
		deb-systemd-invoke start bellows.service || true
	fi
fi`,
	"prerm": `if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	deb-systemd-invoke stop bellows.service 'bellows@*.service' || true
fi`,
	"postrm": `if [ "$1" = purge ] && command -v deb-systemd-helper >/dev/null; then
	deb-systemd-helper purge bellows.service
fi
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi`,
}

func writeMaintainerScripts(dir string) (err error) {
	for name, script := range maintainerScripts {
		err = errors.Join(err, write(filepath.Join(dir, name), []byte("#!/bin/sh\nset -e\n"+script+"\n"), 0o755))
	}
	return err
}
