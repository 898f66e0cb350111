package interop

import (
	"bytes"
	"crypto/tls"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

const reloaded = "reloaded TLS files"

// largeCRL revokes one certificate and about as many others as fill the size. Nobody checks its signature.
func largeCRL(t *testing.T, ca *harness.CA, size int, revoked harness.Pair) []byte {
	var list, fields []asn1.RawValue
	must(asn1.Unmarshal(ca.CRL(revoked), &list))(t)
	must(asn1.Unmarshal(list[0].FullBytes, &fields))(t)
	entries := &fields[5]
	entry := slices.Concat([]byte{0x30, 33, 2, 16, 1}, make([]byte, 15), []byte("\x17\x0d260101000000Z"))
	others := make([]byte, 0, size+len(entry))
	for len(others) < size {
		binary.BigEndian.PutUint64(entry[12:], uint64(len(others)))
		others = append(others, entry...)
	}
	entries.Bytes, entries.FullBytes = append(others, entries.Bytes...), nil
	list[0].FullBytes = must(asn1.Marshal(fields))(t)
	return must(asn1.Marshal(list))(t)
}

func replace(t *testing.T, path string, parts ...[]byte) {
	require.NoError(t, os.Rename(fileOf(t, parts...), path))
}

func requireRefused(t *testing.T, m *harness.Member, config *tls.Config) {
	t.Helper()
	for _, url := range []string{m.ClientURL, m.PeerURL} {
		require.ErrorContains(t, errorOf(greet(url, config)), "revoked certificate")
	}
}

func TestTLSLargeRevocationLists(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	first, second := ca.Issue(harness.Cert{}), ca.Issue(harness.Cert{})
	crl := fileOf(t, pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: largeCRL(t, ca, 5<<20, first)}))
	m := secureMember(t, ca, "--client-crl-file="+crl, "--peer-crl-file="+crl)
	m.Start()
	requireRefused(t, m, ca.ClientConfig(first))

	replace(t, crl, largeCRL(t, ca, 30<<20, second))
	waitForLine(t, m, reloaded, "--client-crl-file")
	waitForLine(t, m, reloaded, "--peer-crl-file")
	requireRefused(t, m, ca.ClientConfig(second))
	require.NoError(t, errorOf(greet(m.ClientURL, ca.ClientConfig(first))))

	huge := fileOf(t)
	require.NoError(t, os.Truncate(huge, 129<<20))
	require.NoError(t, os.Rename(huge, crl))
	waitForLine(t, m, keepingOld, "--client-crl-file", "over 128 MiB")
	require.Zero(t, linesWith(m, "a daemon died"))

	// The new processes have only what the supervisor remembers.
	m.ExpectExit()
	for _, component := range []string{"supervisor", "raft", "api"} {
		restart := exec.Command(harness.CtlBinary(), "component", "restart", component, "--data-dir="+m.DataDir)
		require.True(t, harness.Spawn(t, "bulkheadctl", restart).Wait().Success(), component)
	}
	requireRefused(t, m, ca.ClientConfig(second))
	putEventually(t, m.Client(), "k", "v")
	require.Zero(t, linesWith(m, "a daemon died"))
}

func TestTLSALargeBundleOfAuthorities(t *testing.T) {
	t.Parallel()
	ca, added := newCA(t), harness.NewCA(t, harness.Cert{CN: "added"})
	m := secureMember(t, ca)
	m.Start()
	// Comments make it large, since thousands of certificates take seconds to parse.
	replace(t, ca.CertFile, ca.CertPEM, bytes.Repeat([]byte("# a comment\n"), 500_000), added.CertPEM)
	waitForLine(t, m, reloaded, "--trusted-ca-file")
	require.NoError(t, errorOf(greet(m.ClientURL, ca.ClientConfig(added.Issue(harness.Cert{})))))
}

func TestTLSAReloadIsLoggedOnceItIsInUse(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	crl, user := fileOf(t, ca.CRL()), ca.Issue(harness.Cert{})
	m := secureMember(t, ca, "--client-crl-file="+crl, "--daemon-hang-timeout=0")
	m.Start()
	frontEnd := pidOfProgram(t, m, "bulkhead-api")
	require.NoError(t, syscall.Kill(frontEnd, syscall.SIGSTOP))
	replace(t, crl, ca.CRL(user))
	// The supervisor has taken the list by the time that it has judged two later changes.
	overwrite(t, m.Certs.Server.CertFile, user.CertPEM[:200])
	waitForLine(t, m, keepingOld, "cut short")
	overwrite(t, m.Certs.Server.CertFile, user.CertPEM)
	waitForLine(t, m, keepingOld, "does not match")
	early := linesWith(m, reloaded)
	require.NoError(t, syscall.Kill(frontEnd, syscall.SIGCONT))
	require.Zero(t, early)
	waitForLine(t, m, reloaded)
	require.ErrorContains(t, errorOf(greet(m.ClientURL, ca.ClientConfig(user))), "revoked certificate")
}

func TestTLSRemovingAnAuthorityEndsItsConnections(t *testing.T) {
	t.Parallel()
	ca, removed := newCA(t), harness.NewCA(t, harness.Cert{CN: "removed"})
	overwrite(t, ca.CertFile, ca.CertPEM, removed.CertPEM)
	m := secureMember(t, ca)
	m.Start()
	proxy := startProxy(t, "grpc-proxy", endpointsFlag(m), "--cacert="+ca.CertFile, "--cert="+m.Certs.Peer.CertFile, "--key="+m.Certs.Peer.KeyFile,
		"--trusted-ca-file="+ca.CertFile, "--cert-file="+m.Certs.Server.CertFile, "--key-file="+m.Certs.Server.KeyFile)
	ask := func(conn net.Conn) {
		must(io.WriteString(conn, "GET /version HTTP/1.1\r\nHost: localhost\r\n\r\n"))(t)
		answer := make([]byte, 4096)
		require.Contains(t, string(answer[:must(conn.Read(answer))(t)]), "HTTP/1.1 ")
	}
	connect := func(address string, issuer *harness.CA) net.Conn {
		conn := must(tls.Dial("tcp", strings.TrimPrefix(address, "https://"), ca.ClientConfig(issuer.Intermediate(harness.Cert{CN: "between"}).Issue(harness.Cert{}))))(t)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
		ask(conn)
		return conn
	}
	var kept, ended []net.Conn
	for _, address := range []string{m.ClientURL, m.PeerURL, proxy.address} {
		kept, ended = append(kept, connect(address, ca)), append(ended, connect(address, removed))
	}

	replace(t, ca.CertFile, ca.CertPEM)
	for i := range ended {
		require.NotErrorIs(t, errorOf(io.Copy(io.Discard, ended[i])), os.ErrDeadlineExceeded)
		ask(kept[i])
	}
	waitForLine(t, m, "rejected connection on client endpoint", "unknown authority")
}
