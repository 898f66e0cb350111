package interop

import (
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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
	require.InDelta(t, len(cases)/2, accepted, float64(len(cases)/4), "both verdicts must be common")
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

// presentTo listens with a case's chain. The channel says whether the first client trusted it enough to send anything.
func presentTo(t *testing.T, c chains.Case) (url string, trusted <-chan bool) {
	listener := must(tls.Listen("tcp", harness.Address(t), &tls.Config{Certificates: []tls.Certificate{c.Presented}, NextProtos: []string{"h2"}}))(t)
	t.Cleanup(func() { listener.Close() })
	verdicts := make(chan bool, 1)
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		verdicts <- errorOf(conn.Read(make([]byte, 1))) == nil
	}()
	return "https://" + listener.Addr().String(), verdicts
}

func checkDialled(t *testing.T, c chains.Case, trusted <-chan bool) {
	t.Helper()
	verdict := c.Verify(x509.ExtKeyUsageServerAuth, "127.0.0.1")
	assert.Equal(t, verdict == nil, receive(t, trusted), "Go says %v of\n%v", verdict, c)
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
