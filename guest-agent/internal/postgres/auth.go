package postgres

import (
	"crypto/md5" //nolint:gosec // The server chooses the method.
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"
)

// maxIterations bounds the work that a server can demand. Postgres's default is 4096.
const scramMechanism, maxIterations = "SCRAM-SHA-256", 1 << 20

// authenticate answers the server's authentication requests until it accepts the login.
func (s *session) authenticate(l login) error {
	for {
		message, err := s.receive()
		if err != nil {
			return err
		}
		switch m := message.(type) {
		case *pgproto3.AuthenticationOk:
			return nil
		case *pgproto3.AuthenticationCleartextPassword:
			err = s.send(&pgproto3.PasswordMessage{Password: l.password})
		case *pgproto3.AuthenticationMD5Password:
			err = s.send(&pgproto3.PasswordMessage{Password: "md5" + md5Hex(md5Hex(l.password+l.user)+string(m.Salt[:]))})
		case *pgproto3.AuthenticationSASL:
			if !slices.Contains(m.AuthMechanisms, scramMechanism) {
				return errors.New("the server does not offer " + scramMechanism)
			}
			err = s.scram(l.password)
		default:
			return errors.New("the server requires an authentication method other than trust, peer or password")
		}
		if err != nil {
			return err
		}
	}
}

func md5Hex(text string) string {
	sum := md5.Sum([]byte(text)) //nolint:gosec // The server chooses the method.
	return hex.EncodeToString(sum[:])
}

// scram runs the exchange of RFC 5802. Postgres takes the user from the startup message.
func (s *session) scram(password string) error {
	client, err := scram.SHA256.NewClient("", password, "")
	if err != nil {
		// Postgres uses the raw password if SASLprep rejects it.
		client, _ = scram.SHA256.NewClientUnprepped("", password, "")
	}
	// The setting scram_iterations may be lower than the library's default minimum.
	conversation := client.WithMinIterations(1).NewConversation()
	first, _ := conversation.Step("") // The first step only formats a message.
	challenge, err := exchange[*pgproto3.AuthenticationSASLContinue](s,
		&pgproto3.SASLInitialResponse{AuthMechanism: scramMechanism, Data: []byte(first)})
	if err != nil {
		return err
	}
	if n, _ := strconv.Atoi(lookup(strings.Split(string(challenge.Data), ","), "i")); n > maxIterations {
		return fmt.Errorf("the server demands too many SCRAM iterations (%d)", n)
	}
	proof, err := conversation.Step(string(challenge.Data))
	if err != nil {
		return fmt.Errorf("the server's SCRAM challenge is invalid: %w", err)
	}
	final, err := exchange[*pgproto3.AuthenticationSASLFinal](s, &pgproto3.SASLResponse{Data: []byte(proof)})
	if err != nil {
		return err
	}
	if _, err := conversation.Step(string(final.Data)); err != nil {
		return fmt.Errorf("the server did not prove that it knows the password: %w", err)
	}
	return nil
}

func exchange[Reply pgproto3.BackendMessage](s *session, request pgproto3.FrontendMessage) (reply Reply, err error) {
	if err := s.send(request); err != nil {
		return reply, err
	}
	message, err := s.receive()
	reply, expected := message.(Reply)
	if err == nil && !expected {
		err = fmt.Errorf("the server sent %T in the middle of SCRAM", message)
	}
	return reply, err
}
