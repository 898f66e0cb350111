package interop

import (
	"bufio"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// The cluster grows as kubeadm grows it, by learners, with its flags and its kinds of certificate.
func TestTLSKubernetesWithKubeadmFlags(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t, harness.Cert{CN: "etcd-ca", RSA: true})
	c := harness.New(t, harness.Config{Size: 1, CA: ca, Flags: []string{
		"--feature-gates=InitialCorruptCheck=true", "--snapshot-count=10000", "--watch-progress-notify-interval=5s",
	}})
	start := func(m *harness.Member) {
		probes := harness.URL(t)
		m.Flags = append(m.Flags, "--listen-metrics-urls="+probes,
			"--listen-client-urls="+m.ClientURL+","+strings.Replace(m.ClientURL, "127.0.0.1", "127.0.0.2", 1))
		m.Start()
		require.Equal(t, http.StatusOK, httpGet(t, probes+"/livez").status)
	}
	start(c.Members[0])
	for range 2 {
		m, id := c.Announce(true)
		start(m)
		harness.Eventually(t, "a promotion", func(ctx context.Context) error {
			if !m.Status().IsLearner {
				return nil
			}
			c.Members[0].Client().MemberPromote(ctx, id)
			return fmt.Errorf("%s is a learner", m.Name)
		})
	}
	client := ca.Issue(harness.Cert{CN: "kube-apiserver-etcd-client", Usage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, RSA: true})
	k := startKubernetes(t, c.ClientURLs(), "--etcd-cafile="+ca.CertFile, "--etcd-certfile="+client.CertFile, "--etcd-keyfile="+client.KeyFile)
	k.run("", "create", "namespace", "shop")
	k.run(manifest("v1", "Secret", "item", "created"), "create", "--validate=false", "-f-")
	watch := k.watch("secrets")
	watch.WaitForLog("ADDED item created")
	k.run("", "label", "secrets", "item", "step=patched", "--overwrite")
	watch.WaitForLog("MODIFIED item patched")
	c.Leader().Kill()
	k.eventually("", "label", "secrets", "item", "step=survived", "--overwrite")
	watch.WaitForLog("MODIFIED item survived")
}

func TestTLSServesEveryProtocolOnOnePort(t *testing.T) {
	ctx := begin(t)
	ca := newCA(t)
	metrics := harness.HTTPS(harness.URL(t))
	m := secureMember(t, ca, "--listen-metrics-urls="+metrics, "--host-whitelist=elsewhere.example")
	m.Start()
	user := ca.Intermediate(harness.Cert{CN: "team"}).Issue(harness.Cert{CN: "user"})
	config := ca.ClientConfig(user)

	// Far more than a TLS record, a window or a socket's buffer holds.
	value := strings.Repeat("0123456789ab", 100_000)
	for i := range 8 {
		put(t, m.Client(), fmt.Sprint("big", i), value)
	}
	for _, kv := range get(t, m.Client(), "big", clientv3.WithPrefix()).Kvs {
		require.True(t, string(kv.Value) == value)
	}

	encoded := base64.StdEncoding.EncodeToString([]byte(value))
	for major, client := range map[int]*http.Client{1: httpsClient(t, config, false), 2: httpsClient(t, config, true)} {
		do := func(verb, url, body string) httpReply { return must(tryHTTP(ctx, client, verb, url, body))(t) }
		require.Equal(t, 200, do("POST", m.ClientURL+"/v3/kv/put", `{"key":"anNvbg==","value":"`+encoded+`"}`).status)
		require.Equal(t, 8, strings.Count(do("POST", m.ClientURL+"/v3/kv/range", `{"key":"Ymln","range_end":"Ymlo"}`).body, encoded))
		require.Equal(t, 400, do("POST", m.ClientURL+"/v3/kv/put", `{`).status)
		require.Equal(t, 404, do("POST", m.ClientURL+"/nowhere", encoded).status)
		require.Empty(t, do("HEAD", m.ClientURL+"/nowhere", "").body)
		require.Contains(t, do("GET", m.ClientURL+"/readyz?verbose", "").body, "[+]linearizable_read ok")
		require.Contains(t, do("GET", metrics+"/health", "").body, `"health":"true"`)

		watch := must(client.Post(m.ClientURL+"/v3/watch", "application/json", strings.NewReader(`{"create_request":{"key":"aw=="}}`)))(t)
		require.Equal(t, major, watch.ProtoMajor)
		lines := bufio.NewReader(watch.Body)
		require.Contains(t, must(lines.ReadString('\n'))(t), `"created":true`)
		put(t, m.Client(), "k", "vvv")
		require.Contains(t, must(lines.ReadString('\n'))(t), `"value":"dnZ2"`)
		watch.Body.Close()
	}
	require.Error(t, errorOf(greet(metrics, ca.ClientConfig())), "the metrics port needs a certificate too")

	socket, _, err := (&websocket.Dialer{TLSClientConfig: config}).DialContext(ctx, strings.Replace(m.ClientURL, "http", "ws", 1)+"/v3/kv/range", nil)
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.WriteMessage(websocket.TextMessage, []byte(`{"key":"aw=="}`)))
	_, message, err := socket.ReadMessage()
	require.NoError(t, err)
	require.Contains(t, string(message), `"value":"dnZ2"`)

	run := func(program string, args ...string) string {
		cmd := exec.CommandContext(ctx, program, append([]string{"--cacert", ca.CertFile, "--cert", user.CertFile, "--key", user.KeyFile}, args...)...)
		cmd.Env = harness.Environ()
		return string(must(cmd.Output())(t))
	}
	require.Equal(t, "k\nvvv\n", run(harness.EtcdTool("etcdctl"), "--endpoints="+m.ClientURL, "--dial-timeout=60s", "--command-timeout=60s", "get", "k"))
	for flag, version := range map[string]string{"--http1.1": "1.1", "--http2": "2"} {
		require.Regexp(t, `"value":"dnZ2".*\s*HTTP `+version+`$`,
			run("curl", "-sS", "--noproxy", "*", flag, "-d", `{"key":"aw=="}`, "-w", "HTTP %{http_version}", m.ClientURL+"/v3/kv/range"))
	}
	m.Stop()
}

func TestTLSAndPlainShareAPortOnlyWhenBothAreListed(t *testing.T) {
	ctx := begin(t)
	ca := newCA(t)
	m := secureMember(t, ca, "--host-whitelist=elsewhere.example")
	both, socket := harness.URL(t), "unixs://"+filepath.Join(harness.TempDir(t), "localhost")
	m.Flags = append(m.Flags, "--listen-client-urls="+strings.Join([]string{m.ClientURL, both, harness.HTTPS(both), socket}, ","))
	m.Start()
	config := harness.TLSFor(m.ClientURL)
	harness.UseTLS(t, harness.HTTPS(both), config)
	harness.UseTLS(t, socket, config)
	for _, url := range []string{both, harness.HTTPS(both), socket} {
		put(t, harness.NewClient(t, url), "k", url)
	}
	require.Equal(t, http.StatusMisdirectedRequest, httpGet(t, both+"/version").status)
	require.NoError(t, errorOf(greet(harness.HTTPS(both), config)))

	for endpoint, url := range map[string]string{"client": m.ClientURL, "peer": m.PeerURL} {
		plain := strings.Replace(url, "https", "http", 1)
		require.Error(t, errorOf(tryHTTP(ctx, httpClient, "GET", plain+"/version", "")))
		require.Error(t, errorOf(pb.NewKVClient(harness.Dial(t, plain)).Range(ctx, &pb.RangeRequest{Key: []byte("k")})))
		waitForLine(t, m, "rejected connection on "+endpoint+" endpoint", "does not speak TLS")
	}
}

// drip sends one byte at a time.
type drip struct{ *net.TCPConn }

func (d drip) Write(bytes []byte) (int, error) {
	for i := range bytes {
		if _, err := d.TCPConn.Write(bytes[i : i+1]); err != nil {
			return i, err
		}
	}
	return len(bytes), nil
}

func TestTLSSlowHandshakesHoldUpNobody(t *testing.T) {
	t.Parallel()
	m := secureMember(t, newCA(t))
	m.Start()
	connect := func() *net.TCPConn {
		conn := must(net.Dial("tcp", strings.TrimPrefix(m.ClientURL, "https://")))(t)
		t.Cleanup(func() { conn.Close() })
		conn.SetDeadline(time.Now().Add(harness.Patience))
		return conn.(*net.TCPConn)
	}
	stalled := connect()
	must(stalled.Write([]byte{0x16, 3, 1}))(t)

	config := harness.TLSFor(m.ClientURL)
	config.ServerName = "localhost"
	slow := tls.Client(drip{connect()}, config)
	must(io.WriteString(slow, "GET /version HTTP/1.1\r\nHost: x\r\n\r\n"))(t)
	require.NoError(t, slow.CloseWrite())
	require.Contains(t, string(must(io.ReadAll(slow))(t)), "etcdserver")

	stalled.Close()
	waitForLine(t, m, "did not finish the handshake")
}

func TestTLSCiphersAndVersions(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	const chacha, aes = tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256
	offer := func(m *harness.Member, version uint16, suites ...uint16) *tls.Config {
		config := ca.ClientConfig(m.Certs.Peer)
		config.MinVersion, config.MaxVersion, config.CipherSuites = version, version, suites
		return config
	}
	// Peers find each other with a suite that gRPC does not offer by itself.
	old := harness.New(t, harness.Config{Size: 2, CA: ca, Flags: []string{
		"--tls-max-version=TLS1.2", "--cipher-suites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305,TLS_AES_128_GCM_SHA256",
	}}).Start().Members[0]
	for _, url := range []string{old.ClientURL, old.PeerURL} {
		require.Equal(t, chacha, must(greet(url, offer(old, tls.VersionTLS12, aes, chacha)))(t).CipherSuite)
		require.ErrorContains(t, errorOf(greet(url, offer(old, tls.VersionTLS12, aes))), "handshake failure")
		require.ErrorContains(t, errorOf(greet(url, offer(old, tls.VersionTLS13))), "protocol version")
		require.ErrorContains(t, errorOf(greet(url, offer(old, tls.VersionTLS11))), "protocol version")
	}
	waitForLine(t, old, "no cipher suite that is allowed")
	waitForLine(t, old, "no TLS version that is allowed")

	modern := secureMember(t, ca, "--tls-min-version=TLS1.3")
	modern.Start()
	for _, url := range []string{modern.ClientURL, modern.PeerURL} {
		require.NoError(t, errorOf(greet(url, offer(modern, tls.VersionTLS13))))
		require.ErrorContains(t, errorOf(greet(url, offer(modern, tls.VersionTLS12))), "protocol version")
	}
}

func TestTLSAutomaticCertificates(t *testing.T) {
	t.Parallel()
	c := harness.New(t, harness.Config{Size: 2, AutoTLS: true, Flags: []string{"--self-signed-cert-validity=3"}}).Start()
	put(t, c.Client(), "k", "v")
	m := c.Members[0]
	shown := func(url string) *x509.Certificate {
		return must(greet(url, harness.TLSFor(m.ClientURL)))(t).PeerCertificates[0]
	}
	client, peer := shown(m.ClientURL), shown(m.PeerURL)
	require.WithinDuration(t, time.Now().Add(3*365*24*time.Hour), client.NotAfter, time.Hour)
	fixtures := filepath.Join(m.DataDir, "fixtures")
	for _, name := range []string{".", "client", "client/key.pem", "peer/key.pem"} {
		require.Zero(t, must(os.Stat(filepath.Join(fixtures, name)))(t).Mode().Perm()&0o077, name)
	}
	pinned := &tls.Config{RootCAs: x509.NewCertPool()}
	pinned.RootCAs.AppendCertsFromPEM(must(os.ReadFile(filepath.Join(fixtures, "client", "cert.pem")))(t))
	require.NoError(t, errorOf(greet(m.ClientURL, pinned)))

	m.Stop()
	expired := newCA(t).Issue(harness.Cert{NotAfter: time.Now().Add(-time.Hour)})
	harness.Pair{CertFile: fixtures + "/peer/cert.pem", KeyFile: fixtures + "/peer/key.pem"}.Overwrite(t, expired)
	m.Start()
	require.Equal(t, client.Raw, shown(m.ClientURL).Raw, "a good certificate is kept")
	require.NotEqual(t, peer.Raw, shown(m.PeerURL).Raw)
	require.True(t, shown(m.PeerURL).NotAfter.After(time.Now()))
}

func TestTLSBadSettingsStopTheStart(t *testing.T) {
	ctx := begin(t)
	ca := newCA(t)
	good, other := ca.Issue(harness.Cert{}), ca.Issue(harness.Cert{})
	url, missing := harness.HTTPS(harness.URL(t)), filepath.Join(harness.TempDir(t), "missing")
	cut := fileOf(t, ca.CertPEM, other.CertPEM[:100])
	https := "--listen-client-urls=" + url + " "
	pair := https + "--cert-file=" + good.CertFile + " --key-file=" + good.KeyFile + " "
	peerPair := "--peer-cert-file=" + good.CertFile + " --peer-key-file=" + good.KeyFile + " "
	for flags, complaint := range map[string]string{
		https:                                      "listening on " + url + " needs --cert-file",
		"--listen-metrics-urls=" + url:             "needs --cert-file",
		"--listen-peer-urls=" + url:                "needs --peer-cert-file",
		https + "--cert-file=" + good.CertFile:     "--cert-file and --key-file must be given together",
		pair + "--key-file=" + missing:             "--key-file " + missing + ": cannot read it: No such file",
		pair + "--key-file=" + other.KeyFile:       other.KeyFile + ": the private key does not match",
		pair + "--key-file=" + good.CertFile:       "no whole, unencrypted PEM private key",
		pair + "--cert-file=" + filepath.Dir(cut):  "not a regular file",
		pair + "--trusted-ca-file=" + cut:          "--trusted-ca-file " + cut + ": PEM certificate 2 is damaged or cut short",
		pair + "--client-crl-file=" + ca.CertFile:  "--client-crl-file " + ca.CertFile + ": no revocation list",
		"--peer-trusted-ca-file=" + good.KeyFile:   "--peer-trusted-ca-file " + good.KeyFile + ": no PEM certificate",
		"--cipher-suites=AES128-SHA":               "--cipher-suites: unexpected TLS cipher suite",
		"--auto-tls --self-signed-cert-validity=0": "--self-signed-cert-validity",
		"--peer-auto-tls --peer-client-cert-auth":  "self-signed peers cannot be verified",

		"--tls-min-version=TLS1.3 --tls-max-version=TLS1.2":                        "is greater than --tls-max-version",
		"--tls-min-version=TLS1.3 --cipher-suites=TLS_AES_128_GCM_SHA256":          "--cipher-suites cannot be configured",
		pair + "--tls-max-version=TLS1.2 --cipher-suites=TLS_RSA_WITH_RC4_128_SHA": "no usable TLS 1.2 suite",
		peerPair + "--peer-cert-allowed-cn=a --peer-cert-allowed-hostname=b":       "mutually exclusive",
	} {
		data := filepath.Join(harness.TempDir(t), "data")
		cmd := exec.CommandContext(ctx, harness.ServerBinary(), append([]string{
			"--data-dir=" + data, "--advertise-client-urls=" + url, "--listen-client-urls=" + harness.URL(t), "--listen-peer-urls=" + harness.URL(t),
		}, strings.Fields(flags)...)...)
		cmd.Env = harness.Environ()
		output, _ := cmd.CombinedOutput()
		require.Contains(t, string(output), complaint, flags)
		require.Equal(t, 1, cmd.ProcessState.ExitCode(), flags)
		require.NoDirExists(t, data, flags)
	}
}

func TestTLSPeersWithEveryKindOfAddressAndKey(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	c := harness.New(t, harness.Config{Size: 3, CA: ca})
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	keys := []crypto.Signer{edwards, must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))(t), must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader))(t)}
	urls := []string{
		fmt.Sprint("https://localhost:", harness.Port(t)), fmt.Sprint("https://[::1]:", harness.Port(t)),
		"unixs://" + filepath.Join(harness.TempDir(t), "peer"),
	}
	for i, m := range c.Members {
		m.Certs.Peer.Overwrite(t, ca.Issue(harness.Cert{Hosts: []string{"localhost", "::1"}, Key: keys[i]}))
		m.Flags = append(m.Flags, "--listen-peer-urls="+urls[i], "--initial-advertise-peer-urls="+urls[i],
			fmt.Sprintf("--initial-cluster=m1=%s,m2=%s,m3=%s", urls[0], urls[1], urls[2]))
	}
	put(t, c.Start().Client(), "k", "v")
	c.Converge()
	for _, m := range c.Members {
		harness.Eventually(t, "both links", func(context.Context) error { return expect(true, linesWith(m, "connected to a peer") >= 2) })
	}
}
