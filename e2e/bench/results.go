package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/bellows-vm/bellows/e2e/bench/internal/chart"
	"github.com/bellows-vm/bellows/e2e/bench/internal/report"
	"github.com/bellows-vm/bellows/e2e/bench/internal/suite"
)

// save writes a run's results where the flags say.
func save(results report.Report) error {
	if *merge {
		earlier, err := report.Load(*output)
		if err == nil {
			results, err = earlier.Merge(results, suite.RowIDs())
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("merge into %s: %w", *output, err)
		}
	}
	return errors.Join(results.Save(*output), draw(results))
}

func showSaved(path string) error {
	results, err := report.Load(path)
	if err != nil {
		return err
	}
	fmt.Print(results.Table())
	return draw(results)
}

func draw(results report.Report) error {
	if *chartFile == "" {
		return nil
	}
	svg, err := chart.Draw(results)
	if err != nil {
		return err
	}
	return os.WriteFile(*chartFile, svg, 0o644)
}
