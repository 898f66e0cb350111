package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
)

// clientTLS is for every connection. It is nil without --certs.
var clientTLS *tls.Config

func loadCertificates(dir string) error {
	identity, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.crt"), filepath.Join(dir, "client.key"))
	if err != nil {
		return err
	}
	path := filepath.Join(dir, "ca.crt")
	authority, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	clientTLS = &tls.Config{Certificates: []tls.Certificate{identity}, RootCAs: x509.NewCertPool()}
	if !clientTLS.RootCAs.AppendCertsFromPEM(authority) {
		return fmt.Errorf("%s holds no certificate", path)
	}
	return nil
}
