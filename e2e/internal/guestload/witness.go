package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// witness writes a line of JSON every few milliseconds. Its timer expires while it is frozen, so it writes one as soon
// as it is thawed.
func witness(path string) {
	out := must(os.Create(path))
	newSocket := func() int { return must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)) }
	listener, local := newSocket(), newSocket()
	must(0, unix.Bind(listener, &unix.SockaddrInet4{Port: 7}))
	must(0, unix.Listen(listener, 9))
	must(0, unix.Connect(local, &unix.SockaddrInet4{Port: 7, Addr: [4]byte{127, 0, 0, 1}}))
	accept := func() int {
		fd, _, err := unix.Accept(listener)
		return must(fd, err)
	}
	echo := func(fd int) {
		conn := os.NewFile(uintptr(must(unix.Dup(fd))), "")
		_, _ = io.Copy(struct{ io.Writer }{conn}, struct{ io.Reader }{conn})
	}
	accept()
	fmt.Println("listening")
	client := accept()
	go echo(client)
	go func() {
		for {
			go echo(accept())
		}
	}()
	connected := func(fd int) bool {
		_, err := unix.Getpeername(fd)
		return err == nil
	}
	for random := make([]byte, 16); ; time.Sleep(10 * time.Millisecond) {
		must(unix.Getrandom(random, 0))
		must(fmt.Fprintf(out, `{"Random":"%x","UnixNano":%d,"Hostname":%q,"Client":%t,"Loopback":%t}`+"\n",
			random, time.Now().UnixNano(), must(os.Hostname()), connected(client), connected(local)))
	}
}
