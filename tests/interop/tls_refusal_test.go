package interop

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

type badCertificate struct {
	pair  harness.Pair
	cause string
}

// badCertificates would each pass as 127.0.0.1 but for one fault. The second result is their revocation list.
func badCertificates(t *testing.T, ca *harness.CA) ([]badCertificate, []byte) {
	revoked := ca.Issue(harness.Cert{CN: "revoked", Hosts: loopback})
	branch := ca.Intermediate(harness.Cert{CN: "branch"})
	forged := newCA(t).Issue(harness.Cert{CN: "stranger", Hosts: loopback})
	return []badCertificate{
		{forged, `"stranger" (serial|is signed by an unknown authority`},
		{ca.Issue(harness.Cert{CN: "old", Hosts: loopback, NotAfter: time.Now().Add(-time.Hour)}), `"old" (serial|has expired`},
		{revoked, `"revoked" (serial|is revoked`},
		{branch.Issue(harness.Cert{CN: "twig", Hosts: loopback}), `"branch" (serial|is revoked`},
		{ca.Issue(harness.Cert{CN: "mail", Hosts: loopback, Usage: []x509.ExtKeyUsage{x509.ExtKeyUsageEmailProtection}}), `"mail" (serial|lacks the extended key usage`},
		{ca.Issue(harness.Cert{CN: "127.0.0.1", Hosts: []string{"127.0.0.9"}}), `"127.0.0.1" (serial|is not valid for`},
	}, ca.CRL(revoked, branch.Pair)
}

func TestTLSBothPortsRefuseBadCertificates(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	bad, crl := badCertificates(t, ca)
	m := secureMember(t, ca, "--client-cert-allowed-hostname=127.0.0.1", "--client-crl-file="+fileOf(t, crl),
		"--peer-crl-file="+fileOf(t, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: crl})))
	m.Start()
	for endpoint, url := range map[string]string{"client": m.ClientURL, "peer": m.PeerURL} {
		rejected := "rejected connection on " + endpoint + " endpoint"
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			try := func(own ...harness.Pair) error {
				config := ca.ClientConfig(own...)
				config.MaxVersion = version
				return errorOf(greet(url, config))
			}
			require.NoError(t, try(ca.Issue(harness.Cert{Hosts: loopback})))
			require.ErrorContains(t, try(), "remote error: tls:")
			waitForLine(t, m, rejected, `"remote-addr":"127.0.0.1:`, "no certificate was presented")
			for _, each := range bad {
				require.Error(t, try(each.pair), each.cause)
				waitForLine(t, m, append(strings.Split(each.cause, "|"), rejected)...)
			}
		}
	}

	// A cause is logged once in five seconds.
	began, before := time.Now(), linesWith(m, "no certificate was presented")
	for range 30 {
		require.Error(t, errorOf(greet(m.ClientURL, ca.ClientConfig())))
	}
	require.LessOrEqual(t, linesWith(m, "no certificate was presented")-before, 1+int(time.Since(began)/(5*time.Second)))
}

func TestTLSPeerNames(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	m := secureMember(t, ca, "--peer-cert-allowed-cn=other,member")
	try := func(cn string, hosts ...string) error {
		return errorOf(greet(m.PeerURL, ca.ClientConfig(ca.Issue(harness.Cert{CN: cn, Hosts: hosts}))))
	}
	m.Start()
	require.NoError(t, try("member"), "a certificate that names no host is good from anywhere")
	require.NoError(t, try("member", "127.0.0.9", "localhost"), "found by a look-up")
	require.Error(t, try("member", "*.localhost"))
	waitForLine(t, m, "is not valid for the address 127.0.0.1, which is none of *.localhost")
	require.Error(t, try("Member", "127.0.0.1"))
	waitForLine(t, m, `"Member"`, "common name that is not allowed")
	m.Stop()

	m.Flags = append(m.Flags, "--peer-skip-client-san-verification=true")
	m.Start()
	require.NoError(t, try("member", "127.0.0.9"))
	require.Error(t, try("Member", "127.0.0.9"))
}

// impostor listens as a peer would, and counts the bytes that it is told.
func impostor(t *testing.T, pair harness.Pair) (url string, heard *atomic.Int64) {
	listener := must(tls.Listen("tcp", harness.Address(t), &tls.Config{Certificates: []tls.Certificate{pair.Certificate}, NextProtos: []string{"h2"}}))(t)
	t.Cleanup(func() { listener.Close() })
	heard = new(atomic.Int64)
	serve := func(conn net.Conn) {
		defer conn.Close()
		count, _ := conn.Read(make([]byte, 1))
		heard.Add(int64(count))
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	return "https://" + listener.Addr().String(), heard
}

func TestTLSAMemberTellsBadPeersNothing(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	bad, crl := badCertificates(t, ca)
	bad = append(bad, badCertificate{ca.Issue(harness.Cert{CN: "guest", Hosts: loopback}), `"guest"|common name that is not allowed`})
	m := secureMember(t, ca, "--peer-crl-file="+fileOf(t, crl), "--peer-cert-allowed-cn=good,revoked,twig,127.0.0.1")
	url, heardByGood := impostor(t, ca.Issue(harness.Cert{CN: "good", Hosts: loopback}))
	cluster := fmt.Sprintf("--initial-cluster=%s=%s,good=%s", m.Name, m.PeerURL, url)
	heard := map[string]*atomic.Int64{}
	for i, each := range bad {
		url, heard[each.cause] = impostor(t, each.pair)
		cluster += fmt.Sprintf(",bad%d=%s", i, url)
	}
	m.Flags = append(m.Flags, cluster)
	m.Launch()
	for _, each := range bad {
		waitForLine(t, m, append(strings.Split(each.cause, "|"), "cannot reach a peer", "the server's certificate")...)
	}
	harness.Eventually(t, "the good peer to hear from us", func(context.Context) error { return expect(true, heardByGood.Load() > 0) })
	for cause, count := range heard {
		require.Zero(t, count.Load(), cause)
	}
}

func TestTLSPeersDialWithTheirClientCertificates(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	c := harness.New(t, harness.Config{Size: 2, CA: ca})
	for _, m := range c.Members {
		m.Certs.Peer.Overwrite(t, ca.Issue(harness.Cert{Hosts: loopback, Usage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}))
		dialing := ca.Issue(harness.Cert{Hosts: []string{"localhost"}, Usage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
		m.Flags = append(m.Flags, "--peer-client-cert-file="+dialing.CertFile, "--peer-client-key-file="+dialing.KeyFile)
	}
	put(t, c.Start().Client(), "k", "v")
}
