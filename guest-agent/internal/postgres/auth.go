package postgres

import (
	"crypto/hmac"
	"crypto/md5" //nolint:gosec // The server chooses the method.
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgproto3"
)

const (
	scramMechanism = "SCRAM-SHA-256"
	// noChannelBinding starts a SCRAM exchange on a connection without TLS.
	noChannelBinding = "n,,"
	// maxIterations bounds the work that a server can ask for. Postgres asks for 4096.
	maxIterations = 1 << 20
)

var errBadChallenge = errors.New("its SCRAM challenge is malformed")

// authenticate answers the server's requests until it has let the user in.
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
				return errors.New("it does not offer " + scramMechanism)
			}
			err = s.scram(l.password)
		default:
			return errors.New("it asks for a way to log in other than trust, peer or a password")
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

// scram is the exchange of RFC 5802. Postgres takes the user from the startup message.
func (s *session) scram(password string) error {
	first := "n=,r=" + rand.Text()
	challenge, err := exchange[*pgproto3.AuthenticationSASLContinue](s,
		&pgproto3.SASLInitialResponse{AuthMechanism: scramMechanism, Data: []byte(noChannelBinding + first)})
	if err != nil {
		return err
	}
	answer, signature, err := scramAnswer(password, first, string(challenge.Data))
	if err != nil {
		return err
	}
	final, err := exchange[*pgproto3.AuthenticationSASLFinal](s, &pgproto3.SASLResponse{Data: []byte(answer)})
	if err == nil && !hmac.Equal(final.Data, []byte(signature)) {
		return errors.New("it did not prove that it knows the password")
	}
	return err
}

func exchange[Reply pgproto3.BackendMessage](s *session, request pgproto3.FrontendMessage) (reply Reply, err error) {
	if err := s.send(request); err != nil {
		return reply, err
	}
	message, err := s.receive()
	reply, expected := message.(Reply)
	if err == nil && !expected {
		err = fmt.Errorf("it sent %T in the middle of SCRAM", message)
	}
	return reply, err
}

// scramAnswer returns the client's last message, and the one that the server must then send.
func scramAnswer(password, first, challenge string) (answer, signature string, err error) {
	fields := strings.Split(challenge, ",")
	_, ownNonce, _ := strings.Cut(first, ",r=")
	nonce := lookup(fields, "r")
	salt, saltErr := base64.StdEncoding.DecodeString(lookup(fields, "s"))
	iterations, _ := strconv.Atoi(lookup(fields, "i"))
	if !strings.HasPrefix(nonce, ownNonce) || nonce == ownNonce || saltErr != nil || iterations < 1 ||
		iterations > maxIterations {
		return "", "", errBadChallenge
	}
	salted, err := pbkdf2.Key(sha256.New, password, salt, iterations, sha256.Size)
	if err != nil {
		return "", "", err
	}
	encode := base64.StdEncoding.EncodeToString
	answer = "c=" + encode([]byte(noChannelBinding)) + ",r=" + nonce
	transcript := first + "," + challenge + "," + answer
	proof := sign(salted, "Client Key")
	stored := sha256.Sum256(proof)
	subtle.XORBytes(proof, proof, sign(stored[:], transcript))
	return answer + ",p=" + encode(proof), "v=" + encode(sign(sign(salted, "Server Key"), transcript)), nil
}

func sign(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
