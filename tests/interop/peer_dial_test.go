package interop

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// ownAddress belongs to the loopback device of a private network, and is no loopback address.
const ownAddress = "192.0.2.7"

// inPrivateNetwork runs the test again in network and mount namespaces of its own, and says whether
// this is that run. There, the files in /etc that configure the resolver hold `files`, or nothing.
func inPrivateNetwork(t *testing.T, files map[string]string) bool {
	const marker = "BULKHEAD_TEST_PRIVATE_NETWORK"
	if os.Getenv(marker) == "" {
		t.Parallel()
		script := fmt.Sprintf(`PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && ip address add %s/32 dev lo && exec "$@"`, ownAddress)
		cmd := exec.Command("unshare", "-rnm", "sh", "-c", script, "sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		cmd.Env = append(os.Environ(), marker+"=1")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name())
		return false
	}
	files["nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files dns\n"
	for _, name := range []string{"hosts", "host.conf", "resolv.conf", "nsswitch.conf"} {
		require.NoError(t, syscall.Mount(fileOf(t, []byte(files[name])), "/etc/"+name, "", syscall.MS_BIND, ""))
	}
	return true
}

// dropPackets makes an IPv6 port ignore every connection, by filling its backlog.
func dropPackets(t *testing.T, address netip.AddrPort) {
	socket := must(syscall.Socket(syscall.AF_INET6, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))(t)
	t.Cleanup(func() { syscall.Close(socket) })
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet6{Addr: address.Addr().As16(), Port: int(address.Port())}))
	require.NoError(t, syscall.Listen(socket, 0))
	filler := must(net.Dial("tcp", address.String()))(t)
	t.Cleanup(func() { filler.Close() })
}

// advertiseAs makes the members know each other by a host name.
func advertiseAs(c *harness.Cluster, host string) {
	var list []string
	for _, m := range c.Members {
		m.PeerURL = strings.Replace(m.PeerURL, "127.0.0.1", host, 1)
		list = append(list, m.Name+"="+m.PeerURL)
	}
	for _, m := range c.Members {
		m.Flags = append(m.Flags, "--initial-cluster="+strings.Join(list, ","))
	}
}

// memberWithPeer prepares a founder whose only peer, "other", is at `url`.
func memberWithPeer(t *testing.T, config harness.Config, url string) *harness.Member {
	config.Size = 1
	m := harness.New(t, config).Members[0]
	m.Flags = append(m.Flags, fmt.Sprintf("--initial-cluster=%s=%s,other=%s", m.Name, m.PeerURL, url))
	return m
}

func TestPeerIsReachedThoughItsFirstAddressDropsPackets(t *testing.T) {
	if !inPrivateNetwork(t, map[string]string{"hosts": "::1 peers.test\n127.0.0.1 peers.test\n"}) {
		return
	}
	c := harness.New(t, harness.Config{Size: 2})
	for _, m := range c.Members {
		dropPackets(t, netip.AddrPortFrom(netip.IPv6Loopback(), peerPort(m)))
	}
	advertiseAs(c, "peers.test")
	requireOneCluster(t, c.Start())
}

func TestPeerIsReachedThoughNameServersAreSilent(t *testing.T) {
	// As in a pod, and so patient that waiting out the first server would fail the test.
	settings := "nameserver 127.0.0.52\nnameserver 127.0.0.53\nsearch a.test b.test\noptions ndots:5 timeout:30\n"
	if !inPrivateNetwork(t, map[string]string{"resolv.conf": settings}) {
		return
	}
	silent := must(net.ListenPacket("udp", "127.0.0.52:53"))(t)
	defer silent.Close()
	second := must(net.ListenPacket("udp", "127.0.0.53:53"))(t)
	defer second.Close()
	zone := must(net.Dial("udp", harness.ServeDNS(t, harness.Zone{A: map[string]string{"peers.test": "127.0.0.1"}})))(t)
	var muted atomic.Bool
	go func() {
		packet := make([]byte, 512)
		for size, from, err := second.ReadFrom(packet); err == nil; size, from, err = second.ReadFrom(packet) {
			zone.Write(packet[:size])
			if size, _ = zone.Read(packet); !muted.Load() {
				second.WriteTo(packet[:size], from)
			}
		}
	}()
	c := harness.New(t, harness.Config{Size: 2})
	advertiseAs(c, "peers.test")
	requireOneCluster(t, c.Start())

	// With no name server left, a member still finds a peer that it has known.
	muted.Store(true)
	m, restarted := c.Members[0], c.Members[1]
	restarted.Kill()
	waitForLine(t, m, "lost the connection to a peer", restarted.Name)
	listener := must(net.Listen("tcp", strings.Replace(restarted.PeerURL, "http://peers.test", "127.0.0.1", 1)))(t)
	defer listener.Close()
	must(await(t, inBackground(listener.Accept)))(t).Close()
}

func TestPeerLinksComeFromTheAdvertisedAddressUnderItsGate(t *testing.T) {
	if !inPrivateNetwork(t, map[string]string{}) {
		return
	}
	for _, binary := range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
		for gate, want := range map[bool]string{false: "127.0.0.1", true: ownAddress} {
			listener := must(net.Listen("tcp", harness.Address(t)))(t)
			defer listener.Close()
			m := harness.New(t, harness.Config{Size: 1, Binary: binary}).Members[0]
			own := strings.Replace(m.PeerURL, "127.0.0.1", ownAddress, 1)
			m.Flags = []string{
				fmt.Sprint("--feature-gates=SetMemberLocalAddr=", gate), "--initial-advertise-peer-urls=" + m.PeerURL + "," + own,
				fmt.Sprintf("--initial-cluster=%s=%s,%[1]s=%[3]s,other=http://%s", m.Name, m.PeerURL, own, listener.Addr()),
			}
			m.Launch()
			conn := must(await(t, inBackground(listener.Accept)))(t)
			require.Equal(t, want, conn.RemoteAddr().(*net.TCPAddr).IP.String(), binary)
			m.Kill()
			conn.Close()
		}
	}
}

func TestPeerFailuresNameTheMemberAndTheCause(t *testing.T) {
	if !inPrivateNetwork(t, map[string]string{}) {
		return
	}
	listen := func(serve func(net.Listener)) string {
		listener := must(net.Listen("tcp", harness.Address(t)))(t)
		t.Cleanup(func() { listener.Close() })
		go serve(listener)
		return listener.Addr().String()
	}
	mute := listen(func(net.Listener) {})
	web := listen(func(listener net.Listener) { http.Serve(listener, http.NotFoundHandler()) })
	dropping := netip.AddrPortFrom(netip.IPv6Loopback(), uint16(harness.Port(t)))
	dropPackets(t, dropping)
	causes := map[string]string{
		harness.URL(t):                "127.0.0.1: connection refused",
		"http://" + dropping.String(): "::1: no answer",
		"http://nowhere.test:2380":    "cannot look up nowhere.test",
		"http://" + mute:              "connected, but the server does not answer",
		"https://" + mute:             "does not finish the TLS handshake",
		"http://" + web:               "answers in HTTP/1",
		"https://" + web:              "does not speak TLS",
		"unix:///nowhere/socket":      "no such file",
	}
	m := secureMember(t, newCA(t))
	list, names := "--initial-cluster="+m.Name+"="+m.PeerURL, map[string]string{}
	for url := range causes {
		names[url] = fmt.Sprint("peer-", len(names))
		list += "," + names[url] + "=" + url
	}
	m.Flags = append(m.Flags, list)
	m.Launch()
	for url, cause := range causes {
		waitForLine(t, m, "cannot reach a peer", names[url], url, cause)
	}
}

func TestTLSFlagsBindTheDiallingEnd(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	offerWith := func(flags ...string) *tls.ClientHelloInfo {
		offers := make(chan *tls.ClientHelloInfo, 1)
		listener := must(tls.Listen("tcp", harness.Address(t), &tls.Config{GetConfigForClient: func(offer *tls.ClientHelloInfo) (*tls.Config, error) {
			offers <- offer
			return nil, errors.New("only the offer is wanted")
		}}))(t)
		defer listener.Close()
		m := memberWithPeer(t, harness.Config{CA: ca, Flags: flags}, "https://"+listener.Addr().String())
		m.Launch()
		defer m.Kill()
		harness.Eventually(t, "an offer", func(ctx context.Context) error {
			conn := must(await(t, inBackground(listener.Accept)))(t)
			defer conn.Close()
			conn.(*tls.Conn).HandshakeContext(ctx)
			return expect(1, len(offers))
		})
		return <-offers
	}
	require.Equal(t, []uint16{tls.VersionTLS13}, offerWith("--tls-min-version=TLS1.3").SupportedVersions)

	offer := offerWith("--tls-max-version=TLS1.2", "--cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384")
	require.NotContains(t, offer.SupportedVersions, uint16(tls.VersionTLS13))
	const noRenegotiation = 0xff // A signal, and no suite.
	require.Subset(t, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, noRenegotiation}, offer.CipherSuites)
}

func TestTLSPeersUseAnyCurveWithVersion12(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	c := harness.New(t, harness.Config{Size: 2, CA: ca, Flags: []string{"--tls-max-version=TLS1.2"}})
	for _, m := range c.Members {
		m.Certs.Peer.Overwrite(t, ca.Issue(harness.Cert{Hosts: loopback, Key: must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))(t)}))
	}
	put(t, c.Start().Client(), "k", "v")
}
