package interop

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

// Every change of rights is made at the member, where the proxy cannot see it.
func TestProxySharesOnlyWithThoseWhoMayRead(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, cheapHashes)
	p := grpcProxyFor(t, m)
	direct, b := bareOn(m.Conn()), p.bare(t)
	create := &pb.WatchCreateRequest{Key: []byte("alice/k")}
	allowed := func(ctx context.Context) pb.Watch_WatchClient {
		t.Helper()
		require.NoError(t, b.readLocally(ctx, "alice/k"))
		stream, created := b.openWatcher(ctx, t, create)
		require.False(t, created.Canceled, created.CancelReason)
		return stream
	}
	refused := func(ctx context.Context, text string) {
		t.Helper()
		require.ErrorContains(t, b.readLocally(ctx, "alice/k"), text)
		_, created := b.openWatcher(ctx, t, create)
		require.True(t, created.Canceled)
		require.Contains(t, created.CancelReason, text)
	}
	require.NoError(t, direct.write(ctx, "alice/k"))
	allowed(ctx)
	allowed(ctx)

	direct.enableAuth(ctx, t)
	refused(ctx, nobodyText)
	refused(withToken(ctx, "made.1"), invalidTokenText)
	root, alice := b.login(ctx, t, "root"), b.login(ctx, t, "alice")
	direct.addUser(root, t, "bob")
	refused(b.login(ctx, t, "bob"), deniedText)
	rootStream, aliceStream := allowed(root), allowed(alice)
	awaitMetrics(t, p.url+"/proxy", "etcd_grpc_proxy_cache_hits_total == 3")
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 2") // One for each token.
	requireDenied(t, b.write(alice, "other"))

	must(direct.RoleRevokePermission(root, &pb.AuthRoleRevokePermissionRequest{Role: "alice", Key: []byte("alice/"), RangeEnd: []byte("alice0")}))(t)
	refused(alice, deniedText)
	requireCanceled(t, aliceStream, deniedText)
	direct.permit(root, t, "alice", "alice/", authpb.Permission_READ)
	aliceStream = allowed(alice)
	allowed(alice)
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 2")
	must(direct.UserChangePassword(root, &pb.AuthUserChangePasswordRequest{Name: "alice", Password: "other"}))(t)
	refused(alice, invalidTokenText)

	// Each watcher resumes in its own name, or not at all.
	m.Kill()
	m.Start()
	require.ErrorContains(t, errorOf(aliceStream.Recv()), invalidTokenText)
	harness.Eventually(t, "a write", func(context.Context) error { return b.write(root, "alice/k") })
	require.Len(t, must(rootStream.Recv())(t).Events, 1)

	reply := httpDo(t, "POST", p.url+"/v3/kv/range", `{"key":"YQ=="}`, "Authorization", "tökén")
	require.Contains(t, reply.body, invalidTokenText)
}

func TestProxyKeepAlivesShareAStreamButNotARefusal(t *testing.T) {
	ctx := begin(t)
	m, direct := singleWithAuth(ctx, t)
	b := grpcProxyFor(t, m).bare(t)
	root, alice := b.login(ctx, t, "root"), b.login(ctx, t, "alice")
	const count, forbidden = 20, 99
	must(direct.LeaseGrant(root, &pb.LeaseGrantRequest{ID: forbidden, TTL: 600}))(t)
	must(direct.Put(root, &pb.PutRequest{Key: []byte("secret"), Lease: forbidden}))(t)
	var streams []pb.Lease_LeaseKeepAliveClient
	for id := int64(1); id <= count; id++ {
		must(b.LeaseGrant(alice, &pb.LeaseGrantRequest{ID: id, TTL: 600 + id}))(t)
		streams = append(streams, must(b.LeaseKeepAlive(alice))(t))
	}
	renewAll := func() {
		for i, stream := range streams {
			require.NoError(t, stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(i + 1)}))
		}
		for i, stream := range streams {
			require.EqualValues(t, 601+i, must(stream.Recv())(t).TTL)
		}
	}
	renewAll()
	awaitMetrics(t, m.ClientURL, `grpc_server_started_total{grpc_method="LeaseKeepAlive"} == 1`)

	rootStream, intruder := must(b.LeaseKeepAlive(root))(t), must(b.LeaseKeepAlive(alice))(t)
	require.NoError(t, rootStream.Send(&pb.LeaseKeepAliveRequest{ID: forbidden}))
	require.EqualValues(t, 600, must(rootStream.Recv())(t).TTL)
	require.NoError(t, intruder.Send(&pb.LeaseKeepAliveRequest{ID: forbidden}))
	renewAll()
	requireDenied(t, errorOf(intruder.Recv()))
	renewAll()
}

func TestProxyTlsOnBothSidesLendsNoIdentityUnasked(t *testing.T) {
	for name, binary := range map[string]string{"Bulkhead": harness.ServerBinary(), "etcd": harness.ReferenceBinary()} {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			inner, outer := harness.NewCA(t, harness.Cert{CN: "inner"}), harness.NewCA(t, harness.Cert{CN: "outer"})
			m := harness.New(t, harness.Config{Size: 1, CA: inner, Binary: binary, Flags: []string{cheapHashes}}).Start().Members[0]
			bareOn(m.Conn()).enableAuth(ctx, t)
			own, served := inner.Issue(harness.Cert{CN: "root"}), outer.Issue(harness.Cert{Hosts: []string{"127.0.0.1"}})
			config := outer.ClientConfig(outer.Issue(harness.Cert{CN: "root"}))
			start := func(flags ...string) runningProxy {
				p := grpcProxyFor(t, m, append(flags, "--cert="+own.CertFile, "--key="+own.KeyFile, "--cacert="+inner.CertFile,
					"--cert-file="+served.CertFile, "--key-file="+served.KeyFile, "--trusted-ca-file="+outer.CertFile)...)
				p.url = harness.HTTPS(p.url)
				harness.UseTLS(t, p.url, config)
				return p
			}
			p := start("--resolver-prefix=proxies", "--resolver-ttl=60")
			b := p.bare(t)
			requireStatus(t, codes.InvalidArgument, nobodyText, b.read(ctx, "alice/k"))
			requireStatus(t, codes.InvalidArgument, nobodyText, b.write(ctx, "alice/k"))
			require.Error(t, errorOf(b.UserList(ctx, &pb.AuthUserListRequest{})))
			_, created := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("k")})
			require.True(t, created.Canceled)
			b.requireAlive(b.login(ctx, t, "alice"), t)
			p.WaitForLog(`"registered"`)

			fetch := func(config *tls.Config, url string) (httpReply, error) {
				return tryHTTP(ctx, &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}, "GET", url, "")
			}
			require.Contains(t, must(fetch(config, p.url+"/metrics"))(t).body, "etcd_server_has_leader 1")
			require.Error(t, errorOf(fetch(outer.ClientConfig(), p.url+"/health")), "it has no certificate")

			lender := start("--lend-cert-identity").bare(t)
			require.NoError(t, lender.write(ctx, "anything"))
			requireDenied(t, lender.write(lender.login(ctx, t, "alice"), "anything"))

			distrustful := grpcProxyFor(t, m, "--cacert="+outer.CertFile, "--auto-tls")
			require.Equal(t, 503, must(fetch(&tls.Config{InsecureSkipVerify: true}, harness.HTTPS(distrustful.url)+"/health"))(t).status)
		})
	}
}

func TestProxyReloadsCertificatesAndRevocations(t *testing.T) {
	ctx := begin(t)
	ca := newCA(t)
	memberCRL, proxyCRL := fileOf(t, ca.CRL()), fileOf(t, ca.CRL())
	m := secureMember(t, ca, "--client-crl-file="+memberCRL)
	m.Start()
	own, served := ca.Issue(harness.Cert{CN: "own"}), ca.Issue(harness.Cert{CN: "first", Hosts: loopback})
	p := grpcProxyFor(t, m, "--cert="+own.CertFile, "--key="+own.KeyFile, "--cacert="+ca.CertFile, "--cert-file="+served.CertFile,
		"--key-file="+served.KeyFile, "--trusted-ca-file="+ca.CertFile, "--client-crl-file="+proxyCRL)
	p.url = harness.HTTPS(p.url)
	outcast, friend := ca.Issue(harness.Cert{CN: "outcast"}), ca.Issue(harness.Cert{CN: "friend"})
	watchAs := func(user harness.Pair) pb.Watch_WatchClient {
		harness.UseTLS(t, p.url, ca.ClientConfig(user))
		stream, _ := p.bare(t).openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("k")})
		return stream
	}
	shownTo := func(user harness.Pair) (string, error) {
		client := httpsClient(t, ca.ClientConfig(user), false)
		defer client.CloseIdleConnections()
		response, err := client.Get(p.url + "/proxy/metrics")
		if err != nil {
			return "", err
		}
		defer response.Body.Close()
		return response.TLS.PeerCertificates[0].Subject.CommonName, nil
	}
	outcastStream, friendStream := watchAs(outcast), watchAs(friend)

	next := ca.Issue(harness.Cert{CN: "next", Hosts: loopback})
	overwrite(t, served.CertFile, next.CertPEM)
	p.WaitForLog(keepingOld)
	require.Equal(t, "first", must(shownTo(friend))(t))
	served.Overwrite(t, next)
	harness.Eventually(t, "the new certificate", func(context.Context) error { return expect("next", must(shownTo(friend))(t)) })

	overwrite(t, proxyCRL, ca.CRL(outcast))
	harness.Eventually(t, "a refusal", func(context.Context) error {
		return expect(true, strings.Contains(fmt.Sprint(errorOf(shownTo(outcast))), "revoked certificate"))
	})
	revision := put(t, m.Client(), "k", "v")
	require.Equal(t, []int64{revision}, eventRevisions(t, friendStream, revision))
	require.Error(t, errorOf(outcastStream.Recv()))

	// The member revokes the proxy's own certificate, and the watch goes on under its next one.
	overwrite(t, memberCRL, ca.CRL(own))
	b := p.bare(t)
	harness.Eventually(t, "the member to refuse", func(ctx context.Context) error { return expect(true, b.read(ctx, "k") != nil) })
	revision = put(t, m.Client(), "k", "v")
	own.Overwrite(t, ca.Issue(harness.Cert{CN: "own"}))
	require.Equal(t, []int64{revision}, eventRevisions(t, friendStream, revision))
	require.NoError(t, b.read(ctx, "k"))
}
