// Command hello is the whole of the image in static.yaml.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	name, err := os.Hostname()
	if err != nil {
		log.Fatal(err)
	}
	greet := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, "Hello from %s\n", name) }
	server := &http.Server{Addr: ":8080", Handler: http.HandlerFunc(greet), ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}
