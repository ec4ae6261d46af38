package guestapi_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

const (
	oldMarker = "\xfe\x01oooooooooooooooo"
	newMarker = "\xfe\x01nnnnnnnnnnnnnnnn"
	// oldSession holds an escape byte, and data that looks like a marker.
	oldSession = oldMarker + "a\xfe\x00b\xfe\x00\x01xxxxxxxxxxxxxxxx"
)

type port struct {
	io.Reader
	io.Writer
}

func TestAgentFindsTheNewSessionAfterAnyCut(t *testing.T) {
	for cut := range len(oldSession) + 1 {
		for _, pieces := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
			synctest.Test(t, func(t *testing.T) {
				var sent bytes.Buffer
				link := guestapi.NewLink(port{pieces(strings.NewReader(oldSession[:cut] + newMarker + "new\xfe\x00")), &sent})
				var last []byte
				for session, err := link.Accept(); err == nil; session, err = link.Accept() {
					last, _ = io.ReadAll(session)
				}
				if string(last) != "new\xfe" || !strings.HasSuffix(sent.String(), newMarker) {
					t.Errorf("cut at %d: the agent read %q and sent %q", cut, last, &sent)
				}
			})
		}
	}
}

func TestRunnerSkipsAnyPartOfAnOldSession(t *testing.T) {
	for from := range len(oldSession) {
		for to := from; to <= len(oldSession); to++ {
			synctest.Test(t, func(t *testing.T) {
				// The agent's answer is the marker that the runner sends.
				markers, out := io.Pipe()
				in := io.MultiReader(strings.NewReader(oldSession[from:to]), io.LimitReader(markers, 18), strings.NewReader("new"))
				session, err := guestapi.NewLink(port{in, out}).Dial(nil)
				if err != nil {
					t.Fatal(err)
				}
				if got, _ := io.ReadAll(session); string(got) != "new" {
					t.Errorf("after bytes %d to %d: read %q", from, to, got)
				}
			})
		}
	}
}

func TestSessions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agentIn, runnerOut := io.Pipe()
		runnerIn, agentOut := io.Pipe()
		defer runnerOut.Close()
		defer agentOut.Close()
		runner, agent := guestapi.NewLink(port{runnerIn, runnerOut}), guestapi.NewLink(port{agentIn, agentOut})
		go func() {
			for session, err := agent.Accept(); err == nil; session, err = agent.Accept() {
				_, _ = io.Copy(session, session)
			}
		}()

		var previous io.ReadWriter
		for _, data := range []string{strings.Repeat("\xfe", 100_001), strings.Repeat(oldSession+"\xfe", 3000)} {
			session, err := runner.Dial(nil)
			if err != nil {
				t.Fatal(err)
			}
			if previous != nil {
				_, writeErr := previous.Write([]byte("late"))
				if _, readErr := previous.Read(make([]byte, 1)); writeErr == nil || readErr == nil {
					t.Errorf("the session before is still open: %v, %v", writeErr, readErr)
				}
			}
			go func() { _, _ = io.WriteString(session, data) }()
			echo := make([]byte, len(data))
			if _, err := io.ReadFull(session, echo); err != nil || string(echo) != data {
				t.Errorf("sent %.20q and got %.20q, %v", data, echo, err)
			}
			previous = session
		}
	})
}

func TestDialEndsWithoutAnAgent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		silent, w := io.Pipe()
		link := guestapi.NewLink(port{silent, io.Discard})
		cancelled := make(chan struct{})
		close(cancelled)
		if _, err := link.Dial(cancelled); err == nil {
			t.Error("a cancelled Dial succeeded")
		}
		broken := errors.New("broken")
		w.CloseWithError(broken)
		if _, err := link.Dial(nil); !errors.Is(err, broken) {
			t.Errorf("on a broken port: %v", err)
		}
	})
}
