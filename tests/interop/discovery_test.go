package interop

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const registry = "/_etcd/registry/s3cret-token/"

// undiscovered prepares members that know nothing of each other.
func undiscovered(t *testing.T, config harness.Config, flags ...string) *harness.Cluster {
	config.Flags = append(flags, "--initial-cluster=")
	return harness.New(t, config)
}

func peerPort(m *harness.Member) uint16 {
	_, address, _ := strings.Cut(m.PeerURL, "://")
	return netip.MustParseAddrPort(address).Port()
}

func srvFlags(t *testing.T, zone harness.Zone) []string {
	return []string{"--discovery-srv=cluster.test.", "--discovery-dns-servers=" + harness.ServeDNS(t, zone)}
}

func registryFlags(endpoints ...string) []string {
	return []string{"--discovery-token=s3cret-token", "--discovery-endpoints=" + strings.Join(endpoints, ",")}
}

func requireOneCluster(t *testing.T, c *harness.Cluster) {
	t.Helper()
	putEventually(t, c.Members[0].Client(), "k", "v")
	for _, m := range c.Members {
		require.Equal(t, "v", valueOf(t, m.Client(), "k"))
		want := map[string]uint64{}
		for _, each := range c.Members {
			want[each.Name] = each.ID()
		}
		got := map[string]uint64{}
		for _, listed := range must(m.Client().MemberList(harness.Context(t)))(t).Members {
			got[listed.Name] = listed.ID
		}
		require.Equal(t, want, got)
	}
}

func requireRefusesToStart(t *testing.T, m *harness.Member, why string) {
	t.Helper()
	m.Launch()
	require.Equal(t, 1, m.Wait().ExitCode())
	require.Contains(t, m.Log(), why)
}

func TestDiscoverySRV(t *testing.T) {
	for service, config := range map[string]harness.Config{
		"_etcd-server-blue":     {Size: 3},
		"_etcd-server-ssl-blue": {Size: 2, CA: harness.NewCA(t, harness.Cert{CN: "ca"})},
	} {
		t.Run(service, func(t *testing.T) {
			begin(t)
			c := undiscovered(t, config, "--discovery-srv-name=blue")
			var targets []harness.SRV
			for _, m := range c.Members {
				targets = append(targets, harness.SRV{Host: "127.0.0.1", Port: peerPort(m)})
			}
			flags := srvFlags(t, harness.Zone{
				SRV: map[string][]harness.SRV{service + "._tcp.cluster.test": targets},
				A:   map[string]string{"m1.cluster.test": "127.0.0.1"},
			})
			for _, m := range c.Members {
				m.Flags = append(m.Flags, flags...)
			}
			// One member knows itself by another name than its record does.
			m := c.Members[0]
			m.PeerURL = strings.Replace(m.PeerURL, "127.0.0.1", "m1.cluster.test.", 1)
			requireOneCluster(t, c.Start())

			m.Stop()
			m.Flags = append(m.Flags, srvFlags(t, harness.Zone{})...)
			m.Start()
			require.Equal(t, "v", valueOf(t, m.Client(), "k"))
		})
	}
}

func TestDiscoverySRVJoinsARunningCluster(t *testing.T) {
	begin(t)
	c := harness.Start(t, 1)
	m, _ := c.Announce(false)
	m.Flags = append(srvFlags(t, harness.Zone{SRV: map[string][]harness.SRV{"_etcd-server._tcp.cluster.test": {
		{Host: "127.0.0.1", Port: peerPort(c.Members[0])}, {Host: "127.0.0.1", Port: peerPort(m)},
	}}}), "--initial-cluster=")
	m.Start()
	requireOneCluster(t, c)
}

func TestDiscoverySRVRefusesADoubtfulAnswer(t *testing.T) {
	begin(t)
	const plain, secure = "_etcd-server._tcp.cluster.test", "_etcd-server-ssl._tcp.cluster.test"
	m := undiscovered(t, harness.Config{Size: 1}).Members[0]
	own := []harness.SRV{{Host: "127.0.0.1", Port: peerPort(m)}}
	var many []harness.SRV // Too many for UDP.
	for i := range 40 {
		many = append(many, harness.SRV{Host: fmt.Sprintf("n%02d.cluster.test", i), Port: 1})
	}
	for why, zone := range map[string]harness.Zone{
		"there is no SRV record":          {},
		"cannot look up _etcd-server-ssl": {SRV: map[string][]harness.SRV{plain: own}, Failing: secure},
		"n39.cluster.test:1 is at":        {SRV: map[string][]harness.SRV{plain: many}},
		"outside the domain":              {SRV: map[string][]harness.SRV{secure: own}},
		"scheme mismatch": {
			SRV: map[string][]harness.SRV{secure: {{Host: "m.cluster.test", Port: peerPort(m)}}},
			A:   map[string]string{"m.cluster.test": "127.0.0.1"},
		},
	} {
		m.Flags = append(srvFlags(t, zone), "--initial-cluster=")
		requireRefusesToStart(t, m, why)
	}
}

func TestDiscoveryV3(t *testing.T) {
	for name, binary := range map[string]string{"AtEtcd": harness.ReferenceBinary(), "AtBulkhead": harness.ServerBinary()} {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			service := harness.New(t, harness.Config{Size: 1, Binary: binary}).Start().Members[0]
			// Nothing listens at the first endpoint, and the second has no scheme.
			flags := registryFlags(harness.URL(t), strings.TrimPrefix(service.ClientURL, "http://"))
			c := undiscovered(t, harness.Config{Size: 3}, flags...)
			first := c.Members[0]
			requireRefusesToStart(t, first, "discovery: size key not found")
			put(t, service.Client(), registry+"_config/size", "three")
			requireRefusesToStart(t, first, "discovery: size key is bad")
			put(t, service.Client(), registry+"_config/size", "3")

			first.Launch()
			first.WaitForLog("waiting for peers from discovery service")
			pids := first.Pids()
			require.Len(t, pids, 2)
			require.NotContains(t, string(must(os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pids[1])))(t)), "s3cret")
			require.Equal(t, syscall.SIGTERM, first.Terminate().Sys().(syscall.WaitStatus).Signal())
			require.ErrorIs(t, syscall.Kill(pids[1], 0), syscall.ESRCH)

			first.Launch()
			first.WaitForLog("waiting for peers from discovery service")
			service.Kill()
			service.Start()
			c.Start()
			first.WaitReady()
			requireOneCluster(t, c)
			require.Equal(t, first.Name+"="+first.PeerURL, valueOf(t, service.Client(), fmt.Sprintf("%smembers/%x", registry, first.ID())))
			require.NotContains(t, first.Log(), "s3cret")

			requireRefusesToStart(t, undiscovered(t, harness.Config{Size: 1}, flags...).Members[0], "discovery: cluster is full")
			require.EqualValues(t, 3, must(service.Client().Get(ctx, registry+"members", clientv3.WithPrefix()))(t).Count)

			service.Kill()
			first.Kill()
			first.Start()
			require.Equal(t, "v", valueOf(t, first.Client(), "k"))
		})
	}
}

// Both kinds register under the same key, and make the same ids of it.
func TestDiscoveryV3ServesEtcdAndAgreesWithIt(t *testing.T) {
	begin(t)
	service := harness.Single(t)
	put(t, service.Client(), registry+"_config/size", "1")
	m := undiscovered(t, harness.Config{Size: 1, Binary: harness.ReferenceBinary()}, registryFlags(service.ClientURL)...).Start().Members[0]
	want := m.Status().Header
	m.Kill()
	m.Wipe()
	m.Binary = harness.ServerBinary()
	m.Start()
	require.Equal(t, want.ClusterId, m.Status().Header.ClusterId)
	require.Equal(t, want.MemberId, m.ID())
}

// A member can stop between creating its log and recording in it who the members are.
func TestDiscoveryV3OutlastsAFailedFirstStart(t *testing.T) {
	begin(t)
	service := harness.Single(t)
	put(t, service.Client(), registry+"_config/size", "2")
	c := undiscovered(t, harness.Config{Size: 2}, registryFlags(service.ClientURL)...)
	first, second := c.Members[0], c.Members[1]
	second.Launch()
	second.WaitForLog("waiting for peers from discovery service")
	second.Pause() // The first now waits an election timeout for it to answer.
	first.Flags = append(first.Flags, "--election-timeout=50000")
	first.Launch()
	harness.Eventually(t, "a log", func(context.Context) error {
		return expect(1, min(1, len(must(filepath.Glob(first.DataDir+"/member/wal/*.seg"))(t))))
	})
	first.Kill()
	second.Resume()
	second.WaitForLog("discovered the cluster")
	service.Kill()
	first.Flags = first.Flags[:len(first.Flags)-1]
	first.Start()
	second.WaitReady()
	requireOneCluster(t, c)
}

func TestDiscoveryV3RefusesTwoMembersOfOneName(t *testing.T) {
	begin(t)
	service := harness.Single(t)
	put(t, service.Client(), registry+"_config/size", "2")
	put(t, service.Client(), registry+"members/1", "m1="+harness.URL(t))
	requireRefusesToStart(t, undiscovered(t, harness.Config{Size: 1}, registryFlags(service.ClientURL)...).Members[0], "two members registered as")
}

func TestDiscoveryV3WithTLSAndAPassword(t *testing.T) {
	ctx := begin(t)
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	service := harness.New(t, harness.Config{Size: 1, CA: ca, Binary: harness.ReferenceBinary(), Flags: []string{"--bcrypt-cost=4"}}).Start().Members[0]
	client := service.Client()
	put(t, client, registry+"_config/size", "1")
	must(client.UserAdd(ctx, "root", "pass:w0rd"))(t)
	must(client.UserGrantRole(ctx, "root", "root"))(t)
	must(client.AuthEnable(ctx))(t)
	pair := ca.Issue(harness.Cert{CN: "nobody"})
	m := undiscovered(t, harness.Config{Size: 1}).Members[0]
	with := func(flags ...string) *harness.Member {
		m.Flags = append(registryFlags(strings.TrimPrefix(service.ClientURL, "https://")), "--initial-cluster=",
			"--discovery-cert="+pair.CertFile, "--discovery-key="+pair.KeyFile)
		m.Flags = append(m.Flags, flags...)
		return m
	}
	trust, login := "--discovery-cacert="+ca.CertFile, "--discovery-user=root:pass:w0rd"
	requireRefusesToStart(t, with(trust), "permission denied")
	requireRefusesToStart(t, with(trust, "--discovery-user=root:wrong"), "authentication failed")
	for _, untrusted := range [][]string{{login}, {login, trust, "--discovery-server-name=other"}} {
		with(untrusted...).Launch()
		m.WaitForLog("retry connecting to discovery service")
		m.Terminate()
	}
	for _, flags := range [][]string{
		{trust, "--discovery-user=root", "--discovery-password=pass:w0rd", "--discovery-server-name=" + service.Name},
		{login, "--discovery-insecure-skip-tls-verify"},
		{trust, "--discovery-auth-token=" + must(client.Authenticate(ctx, "root", "pass:w0rd"))(t).Token},
	} {
		with(flags...).Start()
		require.NotContains(t, m.Log(), "w0rd")
		m.Kill()
		m.Wipe()
	}
}

func TestDiscoveryV3UsesNoProxyForLoopback(t *testing.T) {
	begin(t)
	service := harness.Single(t)
	put(t, service.Client(), registry+"_config/size", "1")
	dead := harness.URL(t)
	config := harness.Config{Size: 1, Env: []string{"http_proxy=" + dead, "https_proxy=" + dead, "grpc_proxy=" + dead}}
	requireOneCluster(t, undiscovered(t, config, registryFlags(service.ClientURL)...).Start())
}

func TestDiscoveryV3ChoosesAProxyAsEtcdDoes(t *testing.T) {
	if !inPrivateNetwork(t, map[string]string{"hosts": ownAddress + " registry.corp.test\n"}) {
		return
	}
	const byName, byAddress = "registry.corp.test", ownAddress
	for _, each := range []struct {
		host, variables string // PROXY stands for the proxy's address, and PORT for the service's port.
		proxied         bool
	}{
		{byAddress, "http_proxy=http://PROXY HTTP_PROXY=http://PROXY grpc_proxy=http://PROXY", false},
		{byAddress, "HTTPS_PROXY=http://PROXY NO_PROXY=192.0.3.0/24,192.0.2.7:1", true},
		{byAddress, "https_proxy=http://PROXY NO_PROXY=other,192.0.2.0/29", false},
		{byAddress, "HTTPS_PROXY=http://PROXY NO_PROXY=192.0.2.7:PORT", false},
		{byName, "https_proxy=PROXY NO_PROXY=orp.test,.registry.corp.test", true},
		{byName, "HTTPS_PROXY=http://PROXY NO_PROXY=Corp.Test", false},
		{byName, "HTTPS_PROXY=http://PROXY NO_PROXY=*", false},
	} {
		for _, binary := range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
			// One listener plays both parts, since the first line shows which is meant.
			port := fmt.Sprint(harness.Port(t))
			listener := must(net.Listen("tcp", ":"+port))(t)
			env := strings.Fields(strings.NewReplacer("=PROXY", "=127.0.0.1:"+port, "/PROXY", "/127.0.0.1:"+port, "PORT", port).Replace(each.variables))
			m := undiscovered(t, harness.Config{Size: 1, Binary: binary, Env: env}, registryFlags("http://"+each.host+":"+port)...).Members[0]
			m.Launch()
			conn := must(await(t, inBackground(listener.Accept)))(t)
			line := must(bufio.NewReader(conn).ReadString('\n'))(t)
			require.Equal(t, each.proxied, strings.HasPrefix(line, "CONNECT "+each.host+":"+port), "%s with %s says %s", binary, env, line)
			m.Kill()
			conn.Close()
			listener.Close()
		}
	}
}

func TestDiscoveryV3TriesEveryAddressOfItsService(t *testing.T) {
	if !inPrivateNetwork(t, map[string]string{"hosts": "::1 registry.test\n127.0.0.1 registry.test\n127.0.0.1 other.test\n"}) {
		return
	}
	ca := newCA(t)
	service := secureMember(t, ca)
	service.Certs.Server.Overwrite(t, ca.Issue(harness.Cert{Hosts: []string{"registry.test", "127.0.0.1"}}))
	service.Start()
	put(t, service.Client(), registry+"_config/size", "1")
	port := netip.MustParseAddrPort(strings.TrimPrefix(service.ClientURL, "https://")).Port()
	dropPackets(t, netip.AddrPortFrom(netip.IPv6Loopback(), port))
	pair := ca.Issue(harness.Cert{CN: "nobody"})
	at := func(host string) []string {
		return append(registryFlags(fmt.Sprintf("https://%s:%d", host, port)), "--discovery-cacert="+ca.CertFile,
			"--discovery-cert="+pair.CertFile, "--discovery-key="+pair.KeyFile)
	}
	requireOneCluster(t, undiscovered(t, harness.Config{Size: 1}, at("registry.test")...).Start())

	// The certificate must be for the name, and not only for the address that it leads to.
	misnamed := undiscovered(t, harness.Config{Size: 1}, at("other.test")...).Members[0]
	misnamed.Launch()
	misnamed.WaitForLog("is not valid for other.test")
}
