// Command replay runs made-up traces through the scaling policy and through a model of
// NeonVM's, in simulated time, and prints how well each follows them.
package main

import (
	"flag"
	"fmt"
	"os"
)

func main() {
	seed := flag.Uint64("seed", 1, "chooses the traces")
	flag.Parse()
	if err := report(os.Stdout, traces(*seed)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
