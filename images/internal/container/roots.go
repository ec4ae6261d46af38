package container

import (
	"encoding/pem"

	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// rootsPath is where Go programs look for the CAs that they trust.
const rootsPath = "/etc/ssl/certs/ca-certificates.crt"

// publicRoots returns Mozilla's CAs as PEM, for programs that connect to an S3 service. It leaves out those that are
// trusted only under a condition, which PEM cannot express.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
