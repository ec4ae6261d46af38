package probe

import (
	"fmt"
	"os"
	"runtime"
	"sync/atomic"
	"time"
)

const (
	spinners = 2
	cpuPoll  = 10 * time.Millisecond
)

func spin() (Result, error) {
	// The kernel, and not Go, must share the vCPU out, or it would see no queue.
	runtime.GOMAXPROCS(spinners + 1)
	rest()
	if grown, err := secondVCPUOnline(); grown || err != nil {
		return Result{Early: 1}, err
	}
	var stop atomic.Bool
	defer stop.Store(true)
	began := time.Now()
	for range spinners {
		go func() {
			for !stop.Load() {
				continue
			}
		}()
	}
	for time.Since(began) < growTimeout {
		nanosleep(cpuPoll)
		if grown, err := secondVCPUOnline(); grown || err != nil {
			return Result{Took: []time.Duration{time.Since(began)}}, err
		}
	}
	return Result{}, fmt.Errorf("%d threads spun for %s, and the VM still has one vCPU", spinners, growTimeout)
}

func secondVCPUOnline() (bool, error) {
	online, err := os.ReadFile("/sys/devices/system/cpu/online")
	return string(online) != "0\n", err
}
