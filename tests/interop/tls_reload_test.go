package interop

import (
	"context"
	"crypto/tls"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

const keepingOld = "cannot reload TLS files; keeping the old ones"

// shownName is the common name of the certificate that a port shows.
func shownName(url string, config *tls.Config) (string, error) {
	state, err := greet(url, config)
	if err != nil {
		return "", err
	}
	return state.PeerCertificates[0].Subject.CommonName, nil
}

func waitForName(t *testing.T, url string, config *tls.Config, want string) {
	t.Helper()
	harness.Eventually(t, url+" to show "+want, func(context.Context) error {
		name, err := shownName(url, config)
		if err != nil {
			return err
		}
		return expect(want, name)
	})
}

func TestTLSBadReplacementsKeepTheOldFiles(t *testing.T) {
	t.Parallel()
	ca := newCA(t)
	crl := fileOf(t, ca.CRL())
	m := secureMember(t, ca, "--client-crl-file="+crl, "--peer-crl-file="+crl)
	m.Start()
	config := harness.TLSFor(m.ClientURL)
	next := ca.Issue(harness.Cert{CN: "next", Hosts: loopback})
	spoil := func(cause string, change func(files harness.Pair)) {
		t.Helper()
		for url, files := range map[string]harness.Pair{m.ClientURL: m.Certs.Server, m.PeerURL: m.Certs.Peer} {
			change(files)
			defer func() {
				waitForLine(t, m, keepingOld, files.KeyFile, cause)
				require.Equal(t, m.Name, must(shownName(url, config))(t))
			}()
		}
	}
	overwrite(t, ca.CertFile, newCA(t).CertPEM, []byte("-----BEG"))
	overwrite(t, crl, ca.CRL(next)[:40])
	spoil("cut short", func(files harness.Pair) { overwrite(t, files.CertFile, next.CertPEM[:200]) })
	spoil("does not match", func(files harness.Pair) { overwrite(t, files.CertFile, next.CertPEM) })
	spoil("has expired", func(files harness.Pair) {
		files.Overwrite(t, ca.Issue(harness.Cert{Hosts: loopback, NotAfter: time.Now().Add(-time.Hour)}))
	})
	spoil("No such file", func(files harness.Pair) { require.NoError(t, os.Remove(files.KeyFile)) })

	// Daemons that start now have only what the supervisor remembers.
	m.KillOne(pidOfProgram(t, m, "bulkhead-api"))
	m.KillOne(pidOfProgram(t, m, "bulkhead-raft"))
	putEventually(t, m.Client(), "k", "v")
	waitForName(t, m.PeerURL, config, m.Name)

	// One bad file does not hold the others back.
	m.Certs.Server.Overwrite(t, next)
	m.Certs.Peer.Overwrite(t, next)
	waitForName(t, m.ClientURL, config, "next")
	waitForName(t, m.PeerURL, config, "next")
	for _, once := range [][]string{
		{"--trusted-ca-file", "cut short"}, {"--peer-trusted-ca-file", "cut short"}, {"--client-crl-file"}, {"--peer-crl-file"}, {"--key-file", "No such file"},
	} {
		require.Equal(t, 1, linesWith(m, append(once, keepingOld)...), once)
	}
	require.NotContains(t, m.Log(), string(next.KeyPEM[30:80]))
}

func TestTLSAClusterChangesItsAuthorityWithoutARestart(t *testing.T) {
	t.Parallel()
	before, after := newCA(t), harness.NewCA(t, harness.Cert{CN: "new ca"})
	c := harness.New(t, harness.Config{Size: 3, CA: before}).Start()
	client := c.Client()
	put(t, client, "k", "before")
	oldUser, newUser := before.ClientConfig(before.Issue(harness.Cert{})), before.ClientConfig(after.Issue(harness.Cert{}))
	for _, config := range []*tls.Config{oldUser, newUser} {
		config.RootCAs.AddCert(after.Leaf)
		config.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	}
	everyPort := func(do func(url string)) {
		for _, m := range c.Members {
			do(m.ClientURL)
			do(m.PeerURL)
		}
	}
	everyPort(func(url string) { require.Error(t, errorOf(greet(url, newUser))) })

	overwrite(t, before.CertFile, before.CertPEM, after.CertPEM)
	everyPort(func(url string) { waitUntilAdmitted(t, url, newUser) })
	for _, m := range c.Members {
		m.Certs.Server.Overwrite(t, after.Issue(harness.Cert{CN: "renewed", Hosts: loopback}))
		m.Certs.Peer.Overwrite(t, after.Issue(harness.Cert{CN: "renewed", Hosts: loopback}))
	}
	everyPort(func(url string) { waitForName(t, url, oldUser, "renewed") })
	put(t, client, "k", "on connections that were never dropped")
	overwrite(t, before.CertFile, after.CertPEM)
	everyPort(func(url string) { waitUntilRefused(t, url, oldUser, "unknown certificate authority") })
	for _, m := range c.Members {
		waitForLine(t, m, "rejected connection on peer endpoint", "unknown authority")
		harness.UseTLS(t, m.ClientURL, newUser)
		putEventually(t, harness.NewClient(t, m.ClientURL), "k", "on new connections")
	}

	// The others must now dial it with what they have reloaded.
	restarted := c.Members[0]
	restarted.Stop()
	restarted.Launch()
	putEventually(t, harness.NewClient(t, restarted.ClientURL), "k", "after")
}

func TestTLSRevocationEndsOpenConnections(t *testing.T) {
	ctx := begin(t)
	ca := newCA(t)
	crl := fileOf(t, ca.CRL())
	c := harness.New(t, harness.Config{Size: 3, CA: ca})
	outcast, others := c.Members[2], c.Members[:2]
	for _, m := range others {
		m.Flags = append(m.Flags, "--client-crl-file="+crl, "--peer-crl-file="+crl)
	}
	c.Start()
	m, user := others[0], ca.Issue(harness.Cert{CN: "user"})
	resuming := ca.ClientConfig(user)
	resuming.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS12, tls.VersionTLS13, tls.VersionTLS13} {
		resuming.MaxVersion = version
		require.False(t, must(greet(m.ClientURL, resuming))(t).DidResume)
	}
	harness.UseTLS(t, m.ClientURL, resuming)
	watch := must(pb.NewWatchClient(harness.Dial(t, m.ClientURL)).Watch(ctx))(t)
	require.NoError(t, watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("secret")}}}))
	require.True(t, must(watch.Recv())(t).Created)

	overwrite(t, crl, ca.CRL(user, outcast.Certs.Peer))
	waitUntilRefused(t, m.ClientURL, resuming, "revoked certificate")
	for _, other := range others {
		waitForLine(t, other, "rejected connection on peer endpoint", `"m3"`, "is revoked")
		waitForLine(t, other, "cannot reach a peer", `"m3"`, "is revoked")
	}
	revision := putEventually(t, others[1].Client(), "secret", "v")
	require.Error(t, errorOf(watch.Recv()))
	require.Less(t, outcast.Status().Header.Revision, revision)

	outcast.Certs.Peer.Overwrite(t, ca.Issue(harness.Cert{Hosts: loopback}))
	c.Converge()
}

func TestTLSReloadsAndExpiryOutlastTheSupervisor(t *testing.T) {
	t.Parallel()
	ca, url := newCA(t), harness.URL(t)
	m := secureMember(t, ca, "--listen-metrics-urls="+url)
	m.Start()
	waitFor := func(flag string, pair harness.Pair) {
		t.Helper()
		series := regexp.MustCompile(`(?m)^bulkhead_tls_certificate_expiry_timestamp_seconds\{.*flag="` + flag + `".*\} (.*)$`)
		harness.Eventually(t, "the expiry of "+flag, func(context.Context) error {
			found := series.FindAllStringSubmatch(httpGet(t, url+"/metrics").body, -1)
			if len(found) != 1 {
				return fmt.Errorf("found %q", found)
			}
			require.Regexp(t, `common_name="[^"]+"`, found[0][0])
			return expect(float64(pair.Leaf.NotAfter.Unix()), must(strconv.ParseFloat(found[0][1], 64))(t))
		})
	}
	waitFor("--cert-file", m.Certs.Server)
	restart := exec.Command(harness.CtlBinary(), "component", "restart", "supervisor", "--data-dir="+m.DataDir)
	require.True(t, harness.Spawn(t, "bulkheadctl", restart).Wait().Success())

	next := ca.Issue(harness.Cert{CN: "next", Hosts: loopback, NotAfter: time.Now().AddDate(20, 0, 0)})
	m.Certs.Server.Overwrite(t, next)
	waitFor("--cert-file", next)
	waitForName(t, m.ClientURL, harness.TLSFor(m.ClientURL), "next")
	waitFor("--peer-cert-file", m.Certs.Peer)
	waitFor("--trusted-ca-file", ca.Pair)
	waitFor("--peer-trusted-ca-file", ca.Pair)
}
