package interop

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// serveEcho answers each connection with its one-letter name, then echoes it until the client half-closes.
func serveEcho(t testing.TB, address, name string) net.Listener {
	listener := must(net.Listen("tcp", address))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				io.WriteString(conn, name)
				io.Copy(conn, conn)
			}()
		}
	}()
	return listener
}

// namesThrough makes some connections, and returns the names of the servers that they reached.
func namesThrough(t testing.TB, p runningProxy, count int) (names string) {
	for range count {
		conn := must(net.Dial("tcp", p.address))(t)
		conn.SetDeadline(time.Now().Add(harness.Patience))
		conn.(*net.TCPConn).CloseWrite()
		names += string(must(io.ReadAll(conn))(t))
		conn.Close()
	}
	return names
}

func srvAt(host, address string, priority, weight uint16) harness.SRV {
	return harness.SRV{Host: host, Port: netip.MustParseAddrPort(address).Port(), Priority: priority, Weight: weight}
}

func TestTcpGatewayTakesTurnsAndSkipsTheDead(t *testing.T) {
	t.Parallel()
	a, b, c := harness.Address(t), harness.Address(t), harness.Address(t)
	first, second, third := serveEcho(t, a, "a"), serveEcho(t, b, "b"), serveEcho(t, c, "c")
	endpoints := "--endpoints=" + a + ",http://" + b + "," + c
	patient, eager := startProxy(t, "gateway", endpoints, "--retry-delay=1h"), startProxy(t, "gateway", endpoints, "--retry-delay", "50ms")
	require.Equal(t, "abcabc", namesThrough(t, patient, 6))

	second.Close()
	require.Regexp(t, "^[ac]{6}$", namesThrough(t, patient, 6))
	require.Regexp(t, "^[ac]{6}$", namesThrough(t, eager, 6))
	second = serveEcho(t, b, "b")
	require.Regexp(t, "^[ac]{6}$", namesThrough(t, patient, 6))
	harness.Eventually(t, "a retry", func(context.Context) error { return expect("b", namesThrough(t, eager, 1)) })

	first.Close()
	third.Close()
	require.Equal(t, "bb", namesThrough(t, patient, 2), "with no other left, it does not wait for the delay")
	second.Close()
	require.Empty(t, namesThrough(t, patient, 1))
	require.Zero(t, patient.Terminate().ExitCode())
}

func TestTcpGatewayHoldsBackAndHalfCloses(t *testing.T) {
	t.Parallel()
	address := harness.Address(t)
	serveEcho(t, address, "a")
	conn := must(net.Dial("tcp", startProxy(t, "gateway", "--endpoints="+address).address))(t)
	defer conn.Close()
	data := make([]byte, 128<<20)
	for i := 0; i < len(data); i += 1009 {
		data[i] = byte(i)
	}
	conn.SetWriteDeadline(time.Now().Add(time.Second))
	sent, err := conn.Write(data)
	require.Error(t, err, "nobody is reading, so it cannot all be taken")
	conn.(*net.TCPConn).CloseWrite()
	conn.SetReadDeadline(time.Now().Add(harness.Patience))
	require.True(t, bytes.Equal(append([]byte("a"), data[:sent]...), must(io.ReadAll(conn))(t)))
}

func TestTcpGatewayFollowsSrvPrioritiesAndWeights(t *testing.T) {
	t.Parallel()
	a, b, c := harness.Address(t), harness.Address(t), harness.Address(t)
	first, second := serveEcho(t, a, "a"), serveEcho(t, b, "b")
	serveEcho(t, c, "c")
	const host = "m.cluster.test"
	flags := []string{"--discovery-srv=cluster.test", "--discovery-srv-name=x", "--discovery-dns-servers=" + harness.ServeDNS(t, harness.Zone{
		SRV: map[string][]harness.SRV{"_etcd-client-x._tcp.cluster.test": {srvAt(host, c, 2, 9), srvAt(host, a, 1, 3), srvAt(host, b, 1, 1)}},
		A:   map[string]string{host: "127.0.0.1"},
	})}
	refused := spawnProxy(t, "gateway", nil, flags...)
	require.Equal(t, 1, refused.Wait().ExitCode())
	require.Contains(t, refused.Log(), "--insecure-discovery")

	p := startProxy(t, "gateway", append(flags, "--insecure-discovery")...)
	names := namesThrough(t, p, 8)
	require.Equal(t, []int{6, 2}, []int{strings.Count(names, "a"), strings.Count(names, "b")})
	first.Close()
	second.Close()
	require.Equal(t, "cc", namesThrough(t, p, 2))
}

func TestTcpGatewayChecksDiscoveredMembersAndCarriesTls(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	m := harness.New(t, harness.Config{Size: 1, CA: ca}).Start().Members[0]
	record := []harness.SRV{srvAt("127.0.0.1", strings.TrimPrefix(m.ClientURL, "https://"), 0, 0)}
	dns := "--discovery-dns-servers=" + harness.ServeDNS(t, harness.Zone{SRV: map[string][]harness.SRV{
		"_etcd-client-ssl._tcp." + m.Name: record, "_etcd-client-ssl._tcp.other.test": record,
	}})
	for complaint, flags := range map[string][]string{
		"not valid for other.test": {dns, "--discovery-srv=other.test", "--trusted-ca-file=" + ca.CertFile},
		"handshake failed":         {dns, "--discovery-srv=" + m.Name, "--trusted-ca-file=" + harness.NewCA(t, harness.Cert{CN: "x"}).CertFile},
	} {
		refused := spawnProxy(t, "gateway", nil, flags...)
		require.Equal(t, 1, refused.Wait().ExitCode())
		require.Contains(t, refused.Log(), complaint)
	}
	url := harness.HTTPS(startProxy(t, "gateway", dns, "--discovery-srv="+m.Name, "--trusted-ca-file="+ca.CertFile).url)
	harness.UseTLS(t, url, harness.TLSFor(m.ClientURL))
	put(t, harness.NewClient(t, url), "k", "v")
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
}
