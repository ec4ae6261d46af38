package postgres

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// The example of RFC 7677.
const (
	rfcFirst     = "n=user,r=rOprNGfwEbeRWgbNEkqO"
	rfcNonce     = "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
	rfcChallenge = rfcNonce + ",s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096"
)

func TestSCRAMAnswersAsItsRFCDoes(t *testing.T) {
	answer, signature, err := scramAnswer("pencil", rfcFirst, rfcChallenge)
	if err != nil || answer != "c=biws,"+rfcNonce+",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=" ||
		signature != "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=" {
		t.Errorf("got %q, %q, %v", answer, signature, err)
	}
}

func TestSCRAMRefusesABadChallenge(t *testing.T) {
	for _, spoil := range [][2]string{{"r=rOpr", "r=other"}, {"s=W", "s=!"}, {"i=4096", "i=0"},
		{"i=4096", "i=2000000000"}, {rfcChallenge, ""}} {
		if _, _, err := scramAnswer("pencil", rfcFirst,
			strings.Replace(rfcChallenge, spoil[0], spoil[1], 1)); !errors.Is(err, errBadChallenge) {
			t.Errorf("with %q: got %v", spoil[1], err)
		}
	}
}

func TestPasswordIsAlsoTriedAsSCRAMStoresIt(t *testing.T) {
	got := logins(guestapi.Postgres{User: "postgres"}, []string{"POSTGRES_PASSWORD=e\u0301\u00a0"})
	if want := []login{{"postgres", "e\u0301\u00a0", "postgres"},
		{"postgres", "\u00e9 ", "postgres"}}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
