package postgres

import (
	"cmp"
	"net"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/xdg-go/scram"
)

// serveSCRAM plays a server that has stored a password as is, and passes its SCRAM messages through edit.
func serveSCRAM(conn net.Conn, password string, iterations int, edit *strings.Replacer) {
	defer conn.Close()
	client, _ := scram.SHA256.NewClientUnprepped("", password, "")
	server, _ := scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) {
		return client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: "salt", Iters: iterations})
	})
	conversation, b := server.NewConversation(), pgproto3.NewBackend(conn, conn)
	ask := func(request pgproto3.BackendMessage, authType uint32) []byte {
		b.Send(request)
		_, _ = b.Flush(), b.SetAuthType(authType)
		var data string
		switch message, _ := b.Receive(); m := message.(type) {
		case *pgproto3.SASLInitialResponse:
			data = string(m.Data)
		case *pgproto3.SASLResponse:
			data = string(m.Data)
		}
		reply, _ := conversation.Step(data)
		return []byte(edit.Replace(reply))
	}
	_, _ = b.ReceiveStartupMessage()
	challenge := ask(&pgproto3.AuthenticationSASL{AuthMechanisms: []string{scramMechanism}}, pgproto3.AuthTypeSASL)
	final := ask(&pgproto3.AuthenticationSASLContinue{Data: challenge}, pgproto3.AuthTypeSASLContinue)
	b.Send(&pgproto3.AuthenticationSASLFinal{Data: final})
	b.Send(&pgproto3.AuthenticationOk{})
	b.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
	_ = b.Flush()
}

func TestSCRAMLogin(t *testing.T) {
	for name, c := range map[string]struct {
		password, stored string
		iterations       int
		edit             []string
		wantErr          string
	}{
		"a password is normalized":            {password: "e\u0301\u00a0\u00ad", stored: "\u00e9 "},
		"one that SASLprep rejects stays raw": {password: "e\u0301\a", stored: "e\u0301\a"},
		"a low scram_iterations":              {iterations: 1},
		"a wrong password":                    {password: "a", stored: "b", wantErr: "did not prove"},
		"a forged server signature":           {edit: []string{"v=", "v=AAAA"}, wantErr: "did not prove"},
		"a foreign nonce":                     {edit: []string{"r=", "r=other"}, wantErr: "is invalid"},
		"a malformed salt":                    {edit: []string{",s=", ",s=!"}, wantErr: "is invalid"},
		"no iterations":                       {edit: []string{"i=4096", "i=0"}, wantErr: "is invalid"},
		"too many iterations":                 {edit: []string{"i=4096", "i=2000000000"}, wantErr: "too many"},
	} {
		t.Run(name, func(t *testing.T) {
			ours, theirs := net.Pipe()
			defer ours.Close()
			go serveSCRAM(theirs, cmp.Or(c.stored, "pencil"), cmp.Or(c.iterations, 4096), strings.NewReplacer(c.edit...))
			_, err := logIn(ours, login{user: "postgres", password: cmp.Or(c.password, "pencil")})
			if (err == nil) != (c.wantErr == "") || err != nil && !strings.Contains(err.Error(), c.wantErr) {
				t.Errorf("got %v, want %q", err, c.wantErr)
			}
		})
	}
}
