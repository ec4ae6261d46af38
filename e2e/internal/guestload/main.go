// Command guestload loads a guest for the tests. It is copied in and run there.
//
//	guestload touch MIB   touches that much memory as fast as it can, and exits
//	guestload populate MIB has one system call allocate that much memory, and exits
//	guestload threads MIB touches that much memory from 256 threads, and exits
//	guestload pipes MIB   fills pipes, whose pages are the kernel's own, and exits
//	guestload files N     makes N thousand empty files in the current directory
//	guestload leak FILE   leaks memory without end while it keeps reading a mapped file
//	guestload rewrite MIB writes to that much memory, and checks it, until /dev/shm/enough exists
//	guestload lag MS      sets the clock back, and prints the slew that then begins
//	guestload witness FILE keeps writing who, when and where it is, once it has a client on port 7, whom it echoes
//	guestload serve PORT  answers each line with the client's address and the line
//	guestload dns ADDRESS answers each query for an IPv4 address with that one, on which it listens
//	guestload dial URL    joins standard input and output to tcp://ADDRESS or udp://ADDRESS
package main

import (
	"fmt"
	"log"
	"os"
	"runtime"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const mib, page = 1 << 20, 4096

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: guestload touch|populate|threads|pipes|rewrite MIB, guestload files N, " +
			"guestload leak|witness FILE, guestload lag MS, guestload serve PORT, guestload dns ADDRESS, " +
			"or guestload dial URL")
	}
	switch size, _ := strconv.Atoi(os.Args[2]); os.Args[1] {
	case "touch":
		began := time.Now()
		touch(size * mib)
		fmt.Printf("touched %d MiB in %s\n", size, time.Since(began).Round(time.Millisecond))
	case "populate":
		must(unix.Mmap(-1, 0, size*mib, unix.PROT_READ|unix.PROT_WRITE,
			unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE))
	case "threads":
		const threads = 256
		runtime.GOMAXPROCS(threads)
		var all sync.WaitGroup
		for range threads {
			all.Go(func() { touch(size * mib / threads) })
		}
		all.Wait()
	case "files":
		for i := range size * 1000 {
			must(0, unix.Mknod(strconv.Itoa(i), unix.S_IFREG|0o644, 0))
		}
	case "pipes":
		fillPipes(size)
	case "rewrite":
		rewrite(size * mib)
	case "lag":
		fmt.Println(lag(time.Duration(size) * time.Millisecond))
	case "leak":
		leak(os.Args[2])
	case "witness":
		witness(os.Args[2])
	case "serve":
		serve(os.Args[2])
	case "dns":
		serveDNS(os.Args[2])
	case "dial":
		dial(os.Args[2])
	default:
		log.Fatalf("no such load: %s", os.Args[1])
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func touch(size int) {
	memory := must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	// Huge pages are the fastest way to it.
	must(0, unix.Madvise(memory, unix.MADV_HUGEPAGE))
	for i := 0; i < len(memory); i += page {
		memory[i] = 1
	}
}

func lag(by time.Duration) time.Duration {
	must(0, unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(time.Now().Add(-by).UnixNano()))))
	for ; ; time.Sleep(200 * time.Millisecond) {
		left := unix.Timex{Modes: unix.ADJ_OFFSET_SS_READ}
		must(unix.Adjtimex(&left))
		if left.Offset != 0 {
			return time.Duration(left.Offset) * time.Microsecond
		}
	}
}

// rewrite finds any write to a page that a migration has lost.
func rewrite(size int) {
	memory := must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	for round, last := byte(0), false; !last; round++ {
		last = unix.Access("/dev/shm/enough", unix.F_OK) == nil
		for i := 0; i < size; i += page {
			if memory[i] != round {
				log.Fatalf("page %d has %d, and should have %d", i/page, memory[i], round)
			}
			memory[i]++
		}
		time.Sleep(200 * time.Millisecond)
	}
	fmt.Println("intact")
}

func fillPipes(count int) {
	data := make([]byte, mib)
	for range count {
		var ends [2]int
		must(0, unix.Pipe(ends[:]))
		must(unix.FcntlInt(uintptr(ends[1]), unix.F_SETPIPE_SZ, mib))
		must(unix.Write(ends[1], data))
	}
}

// leak slows down as the file stops fitting, which keeps the kernel thrashing and its OOM killer away.
func leak(path string) {
	f := must(os.Open(path))
	file := must(unix.Mmap(int(f.Fd()), 0, int(must(f.Stat()).Size()), unix.PROT_READ, unix.MAP_SHARED))
	for sum := byte(0); ; touch(2*mib + int(sum)) {
		for i := 0; i < len(file); i += page {
			sum |= file[i] & 1
		}
	}
}
