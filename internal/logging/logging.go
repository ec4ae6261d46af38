// Package logging sets up the logs of Bellows's long-running programs.
package logging

import (
	"bytes"
	"io"
	"log"
	"os"
	"runtime/debug"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// New returns a logger that writes lines of JSON to standard error, where a crash of the program then leaves the
// stacks of all its goroutines.
func New(program string) *zap.Logger {
	debug.SetTraceback("all")
	encoding := zap.NewProductionEncoderConfig()
	encoding.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	encoding.EncodeDuration = zapcore.StringDurationEncoder
	return zap.New(zapcore.NewCore(zapcore.NewJSONEncoder(encoding), zapcore.Lock(os.Stderr), zap.InfoLevel)).
		Named(program)
}

// HandlerPanics returns an http.Server's ErrorLog that keeps only the traces of its handlers' panics, and so keeps port
// scans out of the log.
func HandlerPanics(out io.Writer) *log.Logger { return log.New(panicFilter{out}, "", 0) }

type panicFilter struct{ out io.Writer }

func (f panicFilter) Write(message []byte) (int, error) {
	if bytes.HasPrefix(message, []byte("http: panic serving")) {
		return f.out.Write(message)
	}
	return len(message), nil
}
