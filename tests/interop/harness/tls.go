package harness

import (
	"crypto/tls"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Certs are what a member of a cluster with a Config.CA shows to its clients and its peers.
type Certs struct{ Server, Peer Pair }

var clientConfigs sync.Map // By URL.

// UseTLS makes NewClient and Dial reach this https or unixs URL with config, for the rest of the test.
func UseTLS(t testing.TB, url string, config *tls.Config) {
	clientConfigs.Store(url, config)
	t.Cleanup(func() { clientConfigs.Delete(url) })
}

// TLSFor is what UseTLS was given for the first URL, or nil.
func TLSFor(urls ...string) *tls.Config {
	if len(urls) > 0 {
		if config, ok := clientConfigs.Load(urls[0]); ok {
			return config.(*tls.Config).Clone()
		}
	}
	return nil
}

func credentialsFor(url string) credentials.TransportCredentials {
	if config := TLSFor(url); config != nil {
		return credentials.NewTLS(config)
	}
	return insecure.NewCredentials()
}

// HTTPS changes the scheme of an http URL.
func HTTPS(url string) string { return strings.Replace(url, "http://", "https://", 1) }

// secure gives a member https URLs and, if there is an authority, mutual TLS on both ports.
func (m *Member) secure(config Config) {
	if config.CA == nil && !config.AutoTLS {
		return
	}
	m.ClientURL, m.PeerURL, m.peerListenURL = HTTPS(m.ClientURL), HTTPS(m.PeerURL), HTTPS(m.peerListenURL)
	if config.AutoTLS {
		m.Flags = append(m.Flags, "--auto-tls=true", "--peer-auto-tls=true")
		UseTLS(m.t, m.ClientURL, &tls.Config{InsecureSkipVerify: true})
		return
	}
	ca := config.CA
	cert := Cert{CN: m.Name, Hosts: []string{m.Name, "localhost", "127.0.0.1", "::1"}, RSA: ca.Leaf.PublicKeyAlgorithm.String() == "RSA"}
	m.Certs = Certs{ca.Issue(cert), ca.Issue(cert)}
	m.Flags = append([]string{
		"--cert-file=" + m.Certs.Server.CertFile, "--key-file=" + m.Certs.Server.KeyFile,
		"--client-cert-auth=true", "--trusted-ca-file=" + ca.CertFile,
		"--peer-cert-file=" + m.Certs.Peer.CertFile, "--peer-key-file=" + m.Certs.Peer.KeyFile,
		"--peer-client-cert-auth=true", "--peer-trusted-ca-file=" + ca.CertFile,
	}, m.Flags...)
	UseTLS(m.t, m.ClientURL, ca.ClientConfig(ca.Issue(Cert{CN: "root", Hosts: []string{"localhost"}})))
}
