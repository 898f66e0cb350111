package interop

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/chains"
	"bulkhead/tests/interop/harness"
)

var chainsFlag = flag.Int("chains", 440, "certificate chains that are shown to each port")

func bundleOf(t *testing.T, cases []chains.Case) string {
	var bundles [][]byte
	for _, c := range cases {
		bundles = append(bundles, c.Bundle)
	}
	return fileOf(t, bundles...)
}

func TestTLSBothPortsJudgeChainsAsGoDoes(t *testing.T) {
	t.Parallel()
	// The issuer and the root are the last of the 100 candidates that may be tried, or one too late.
	cases := append(chains.Generate(harness.Seed(t), *chainsFlag), chains.Namesakes(98), chains.Namesakes(99))
	ca, bundle := newCA(t), bundleOf(t, cases)
	m := secureMember(t, ca, "--trusted-ca-file="+bundle, "--peer-trusted-ca-file="+bundle, "--peer-skip-client-san-verification=true")
	m.Start()
	accepted := 0
	for i, c := range cases {
		verdict := c.Verify(x509.ExtKeyUsageClientAuth, "")
		if verdict == nil {
			accepted++
		}
		config := ca.ClientConfig(harness.Pair{Certificate: c.Presented})
		config.MaxVersion = []uint16{tls.VersionTLS12, tls.VersionTLS13}[i%2]
		for _, url := range []string{m.ClientURL, m.PeerURL} {
			_, err := greet(url, config)
			require.Equal(t, verdict == nil, err == nil, "Go says %v, and %s %v, of\n%v", verdict, url, err, c)
		}
	}
	t.Logf("Go accepts %d of %d", accepted, len(cases))
	require.InDelta(t, len(cases)/2, accepted, float64(len(cases)/4), "both verdicts must be common")
}

// Go will not write most of these, so openssl does.
func TestTLSAlgorithmsAreJudgedAsGoDoes(t *testing.T) {
	t.Parallel()
	const pss = "-sha256 -sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:"
	curve := func(name string) string { return "ec -pkeyopt ec_paramgen_curve:" + name }
	var cases []chains.Case
	kinds := [][2]string{ // The authority's key, and how it signs.
		{"rsa:512", "-sha256"}, {"rsa:1024", "-sha256"}, {"rsa:1024", "-md5"}, {"rsa:1024", "-sha224"}, {"rsa:1024", "-sha3-256"},
		{"rsa:1024", pss + "32"}, {"rsa:1024", pss + "20"}, {"rsa-pss -pkeyopt rsa_keygen_bits:1024", pss + "32"},
		{"rsa:1024 -pkeyopt rsa_keygen_pubexp:3", "-sha256"}, {"rsa:1024 -pkeyopt rsa_keygen_pubexp:4294967297", "-sha256"},
		{curve("P-192"), "-sha256"}, {curve("P-224"), "-sha256"}, {curve("P-256"), "-sha224"}, {curve("P-521"), "-sha512"}, {curve("secp256k1"), "-sha256"},
		{curve("P-256") + " -pkeyopt ec_param_enc:explicit", "-sha256"}, {"ed25519", ""}, {"ed448", ""},
	}
	for i, kind := range kinds {
		dir := harness.TempDir(t)
		cmd := shellCommand(fmt.Sprintf(`openssl req -x509 -nodes -subj /CN=ca%d -newkey %s -keyout ca.key -out ca.pem &&
			openssl req -nodes -subj /CN=leaf -newkey %s -keyout key.pem | openssl x509 -req -CA ca.pem -CAkey ca.key %s -out leaf.pem`,
			i, kind[0], curve("P-256"), kind[1]))
		cmd.Dir = dir
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%v: %s", kind, output)
		cases = append(cases, chains.Case{
			Presented: must(tls.LoadX509KeyPair(filepath.Join(dir, "leaf.pem"), filepath.Join(dir, "key.pem")))(t),
			Bundle:    must(os.ReadFile(filepath.Join(dir, "ca.pem")))(t),
		})
	}
	ca := newCA(t)
	m := secureMember(t, ca, "--trusted-ca-file="+bundleOf(t, cases))
	m.Start()
	for i, c := range cases {
		verdict := c.Verify(x509.ExtKeyUsageClientAuth, "")
		_, err := greet(m.ClientURL, ca.ClientConfig(harness.Pair{Certificate: c.Presented}))
		require.Equal(t, verdict == nil, err == nil, "Go says %v, and we %v, of %q", verdict, err, kinds[i])
	}
}

func TestTLSHostNamesMatchAsInGo(t *testing.T) {
	t.Parallel()
	allowed := []string{"a.x.test", "b.test.", "c_d.y.test", "-e.z.test", "solo", "::ffff:10.0.0.1"}
	ca := newCA(t)
	m := secureMember(t, ca, "--client-cert-allowed-hostname="+strings.Join(allowed, ","))
	m.Start()
	for _, name := range strings.Fields(`a.x.test A.X.TEST a.x.test. *.x.test a*.x.test a.*.test *.a.x.test x.test .x.test
		b.test b.test. *.test *.test. *.y.test -e.z.test *.z.test solo * *.solo 10.0.0.1 10.0.0.2`) {
		pair := ca.Issue(harness.Cert{Hosts: []string{name}})
		want := slices.ContainsFunc(allowed, func(host string) bool { return pair.Leaf.VerifyHostname(host) == nil })
		require.Equal(t, want, errorOf(greet(m.ClientURL, ca.ClientConfig(pair))) == nil, name)
	}
}

func TestTLSChainsPastABoundAreRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	within := chains.Crowded(499)
	refused := map[string]chains.Case{
		"has over 100 possible issuers":                     chains.Namesakes(99),
		"has too many names":                                chains.Crowded(500),
		"in the bundle is invalid: it repeats an extension": chains.MalformedRoot(),
	}
	ca := newCA(t)
	m := secureMember(t, ca, "--trusted-ca-file="+bundleOf(t, append(slices.Collect(maps.Values(refused)), within)))
	m.Start()
	must(greet(m.ClientURL, ca.ClientConfig(harness.Pair{Certificate: within.Presented})))(t)
	for cause, c := range refused {
		require.Error(t, errorOf(greet(m.ClientURL, ca.ClientConfig(harness.Pair{Certificate: c.Presented}))))
		waitForLine(t, m, "rejected connection", cause)
	}
}

// presentTo listens with a case's chain. The channel says of each client whether it trusted the chain enough to send anything.
func presentTo(t *testing.T, c chains.Case) (url string, trusted <-chan bool) {
	listener := must(tls.Listen("tcp", harness.Address(t), &tls.Config{Certificates: []tls.Certificate{c.Presented}, NextProtos: []string{"h2"}}))(t)
	t.Cleanup(func() { listener.Close() })
	verdicts := make(chan bool)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			sent := errorOf(conn.Read(make([]byte, 1))) == nil
			conn.Close()
			select {
			case verdicts <- sent:
			case <-t.Context().Done():
			}
		}
	}()
	return "https://" + listener.Addr().String(), verdicts
}

func checkDialled(t *testing.T, c chains.Case, trusted <-chan bool) {
	t.Helper()
	verdict := c.Verify(x509.ExtKeyUsageServerAuth, "127.0.0.1")
	sent := receive(t, trusted)
	// On a busy machine a client may give a handshake up, and try again.
	for deadline := time.Now().Add(harness.Patience); verdict == nil && !sent && time.Now().Before(deadline); {
		sent = receive(t, trusted)
	}
	require.Equal(t, verdict == nil, sent, "Go says %v of\n%v", verdict, c)
}

func TestTLSMembersJudgeDialledChainsAsGoDoes(t *testing.T) {
	t.Parallel()
	cases := chains.Generate(harness.Seed(t), 44)
	m := secureMember(t, newCA(t), "--peer-trusted-ca-file="+bundleOf(t, cases))
	cluster := []string{m.Name + "=" + m.PeerURL}
	var verdicts []<-chan bool
	for i, c := range cases {
		url, trusted := presentTo(t, c)
		cluster, verdicts = append(cluster, fmt.Sprintf("other%d=%s", i, url)), append(verdicts, trusted)
	}
	m.Flags = append(m.Flags, "--initial-cluster="+strings.Join(cluster, ","))
	m.Launch()
	for i, c := range cases {
		checkDialled(t, c, verdicts[i])
	}
}

func TestTLSToolsJudgeChainsAsGoDoes(t *testing.T) {
	t.Parallel()
	cases := chains.Generate(harness.Seed(t), 33)
	proxy := harness.ServerBinary()
	for name, command := range map[string]func(url, bundle string) *exec.Cmd{
		"get": func(url, bundle string) *exec.Cmd {
			return ctlAt(t, url).with("--cacert="+bundle).command(t.Context(), []string{"get", "k"})
		},
		"grpc-proxy": func(url, bundle string) *exec.Cmd {
			return exec.Command(proxy, "grpc-proxy", "start", "--endpoints="+url, "--cacert="+bundle, "--listen-addr="+harness.Address(t))
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, c := range cases {
				url, trusted := presentTo(t, c)
				process := harness.Spawn(t, name, command(url, fileOf(t, c.Bundle)))
				checkDialled(t, c, trusted)
				process.Kill()
			}
		})
	}
}

// These pages are fetched without gRPC.
func TestTLSMetricsAreFetchedWithTheSameTrust(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	m := secureMember(t, ca)
	m.Certs.Server.Overwrite(t, ca.Issue(harness.Cert{CN: ca.Leaf.Subject.CommonName, Hosts: loopback}))
	m.Start()
	own := ca.Issue(harness.Cert{})
	flags := []string{"--cacert=" + fileOf(t, newCA(t).CertPEM, ca.CertPEM), "--cert=" + own.CertFile, "--key=" + own.KeyFile}
	doctorOf(t, m).with(flags...).finds(5, "ok sync", "critical certificates")
	require.Equal(t, 200, httpGet(t, grpcProxyFor(t, m, flags...).url+"/metrics").status)
}
