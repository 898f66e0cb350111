package interop

import (
	"context"
	"io"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/differential"
	"bulkhead/tests/interop/harness"
)

// A proxy in front of Bulkhead must answer as etcd does with none.
func TestProxyDifferential(t *testing.T) {
	t.Parallel()
	requests := 700
	if text := os.Getenv("BULKHEAD_PROXY_REQUESTS"); text != "" {
		requests = min(must(strconv.Atoi(text))(t), differential.RoundSize)
	}
	for name, namespace := range map[string]string{"plain": "", "auth": "", "namespace": "ns/\xff"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			front := func(t testing.TB, m *harness.Member) string {
				return grpcProxyFor(t, m, "--advertise-client-url=", "--namespace="+namespace).url
			}
			_, failure := differential.Run(t, differential.Config{
				Reference:  differential.Server{Binary: harness.ReferenceBinary()},
				Subject:    differential.Server{Binary: harness.ServerBinary(), Front: front},
				Seed:       differential.SeedFor(harness.Seed(t), name == "auth"),
				Requests:   requests,
				ShrinkTime: *shrinkFlag,
				Prefixed:   namespace != "",
			})
			if failure != nil {
				t.Fatal(failure)
			}
		})
	}
}

func TestProxyNamespaceKeepsClientsInside(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	url := grpcProxyFor(t, m, "--namespace=app/").url
	direct, client, conn := m.Client(), harness.NewClient(t, url), harness.Dial(t, url)
	lease := must(client.Grant(ctx, 600))(t).ID
	events := client.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1))
	for _, key := range []string{"app", "app/", "app0", "z"} {
		put(t, direct, key, "outside", clientv3.WithLease(lease))
	}
	must(client.Txn(ctx).Then(clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpPut("k", "v", clientv3.WithLease(lease))}, nil)).Commit())(t)
	require.Equal(t, "v", valueOf(t, direct, "app/k"))
	require.Equal(t, "k", string(receive(t, events).Events[0].Kv.Key))
	require.Equal(t, []string{"k"}, keysOf(get(t, client, "", clientv3.WithFromKey()).Kvs))
	require.Equal(t, [][]byte{[]byte("k")}, must(client.TimeToLive(ctx, lease, clientv3.WithAttachedKeys()))(t).Keys)

	elections := v3electionpb.NewElectionClient(conn)
	leader := must(elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte("e"), Lease: int64(lease), Value: []byte("me")}))(t).Leader
	require.Equal(t, "me", valueOf(t, direct, "app/"+string(leader.Key)))
	observer := must(elections.Observe(ctx, &v3electionpb.LeaderRequest{Name: []byte("e")}))(t)
	require.Equal(t, leader.Key, must(observer.Recv())(t).Kv.Key)

	// A waiter's key goes when its call is cancelled or runs out of time.
	locks := v3lockpb.NewLockClient(conn)
	must(locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte("l"), Lease: int64(lease)}))(t)
	waitCtx, cancel := context.WithCancel(ctx)
	go locks.Lock(waitCtx, &v3lockpb.LockRequest{Name: []byte("l")})
	waitForCount(t, direct, "app/l/", 2)
	cancel()
	waitForCount(t, direct, "app/l/", 1)
	waitCtx, cancel = context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, errorOf(locks.Lock(waitCtx, &v3lockpb.LockRequest{Name: []byte("l")})), "DeadlineExceeded")
	waitForCount(t, direct, "app/l/", 1)

	require.EqualValues(t, 3, must(client.Delete(ctx, "", clientv3.WithFromKey()))(t).Deleted)
	require.Equal(t, []string{"app", "app/", "app0", "z"}, keysOf(get(t, direct, "", clientv3.WithFromKey()).Kvs))
}

func TestProxyCacheIsNeverStaleAndIsBounded(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--unsafe-no-fsync")
	p := grpcProxyFor(t, m)
	direct, client := m.Client(), harness.NewClient(t, p.url)
	local, prefix := clientv3.WithSerializable(), clientv3.WithPrefix()
	lease := must(direct.Grant(ctx, 600))(t).ID
	first := put(t, direct, "k/a", "1")
	for _, change := range []func(){
		func() {},
		func() { put(t, direct, "k/a", "2") },
		func() { put(t, client, "k/b", "1", clientv3.WithLease(lease)) },
		func() { must(direct.Delete(ctx, "k/a"))(t) },
		func() { must(direct.Revoke(ctx, lease))(t) },
	} {
		change()
		for range 2 {
			put(t, direct, "elsewhere", "v")
			requireProto(t, (*pb.RangeResponse)(get(t, direct, "k/", prefix)), (*pb.RangeResponse)(get(t, client, "k/", prefix, local)))
			require.Equal(t, "1", valueOf(t, client, "k/a", local, clientv3.WithRev(first)))
		}
	}
	awaitMetrics(t, p.url+"/proxy", "etcd_grpc_proxy_cache_hits_total == 14", "etcd_grpc_proxy_cache_misses_total == 6")
	must(direct.Compact(ctx, first+1))(t)
	require.ErrorContains(t, errorOf(client.Get(ctx, "k/a", local, clientv3.WithRev(first))), "compacted")

	put(t, client, "big", strings.Repeat("v", 1<<20))
	for limit := range int64(70) {
		get(t, client, "big", local, clientv3.WithLimit(limit))
	}
	awaitMetrics(t, p.url+"/proxy", "etcd_grpc_proxy_cache_keys_total == 63")

	snapshot := must(client.Snapshot(ctx))(t)
	defer snapshot.Close()
	size := must(io.Copy(io.Discard, snapshot))(t)
	require.True(t, size > 1<<20 && size%512 == 32, size)
}

// A cluster that is founded again, or restored, has its old ids and makes its old revisions anew.
func TestProxyTrustsNothingFromAnEarlierCluster(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	b, create := grpcProxyFor(t, m).bare(t), &pb.WatchCreateRequest{Key: []byte("w")}
	read := func() string {
		return string(must(b.Range(ctx, &pb.RangeRequest{Key: []byte("k"), Serializable: true}))(t).Kvs[0].Value)
	}
	put(t, m.Client(), "k", "old")
	require.Equal(t, "old", read())
	putMany(t, m.Client(), "other/", 5, "v")
	b.openWatcher(ctx, t, create)

	m.Kill()
	m.Wipe()
	m.Start()
	putEventually(t, m.Client(), "k", "new")
	harness.Eventually(t, "the new member", func(ctx context.Context) error { return b.read(ctx, "k") })
	require.Equal(t, "new", read())
	stream, created := b.openWatcher(ctx, t, create)
	revision := put(t, m.Client(), "w", "v")
	require.Equal(t, revision-1, created.Header.Revision)
	require.Equal(t, []int64{revision}, eventRevisions(t, stream, revision))
}

func TestProxyOrdersSerializableReadsIfAsked(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 3, Partitionable: true}).Start()
	first, behind := c.Leader(), c.Follower()
	put(t, behind.Client(), "k", "old")
	c.Isolate(behind)
	putEventually(t, first.Client(), "k", "new")

	get := &pb.RangeRequest{Key: []byte("k"), Serializable: true}
	txn := &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: get}}}}
	plainProxy := startProxy(t, "grpc-proxy", endpointsFlag(first, behind))
	orderedProxy := startProxy(t, "grpc-proxy", endpointsFlag(first, behind), "--experimental-serializable-ordering")
	plain, ordered := plainProxy.bare(t), orderedProxy.bare(t)
	awaitValue := func(b bare, want string) {
		t.Helper()
		harness.Eventually(t, "the value "+want, func(ctx context.Context) error {
			response, err := b.Range(ctx, get)
			if err != nil {
				return err
			}
			return expect(want, string(response.Kvs[0].Value))
		})
	}
	awaitValue(plain, "new")
	awaitValue(ordered, "new")

	first.Kill()
	awaitValue(plain, "old")
	orderedProxy.WaitForLog("turning to another member")
	harness.Eventually(t, "the other member", func(ctx context.Context) error { return errorOf(ordered.Status(ctx, &pb.StatusRequest{})) })
	brief := func() context.Context {
		brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
		t.Cleanup(cancel)
		return brief
	}
	require.ErrorContains(t, errorOf(ordered.Range(brief(), get)), "DeadlineExceeded")
	require.ErrorContains(t, errorOf(ordered.Txn(brief(), txn)), "DeadlineExceeded")

	waiting := inBackground(func() (*pb.TxnResponse, error) { return ordered.Txn(ctx, txn) })
	c.Heal()
	if response, err := await(t, waiting); err == nil {
		require.Equal(t, "new", string(response.Responses[0].GetResponseRange().Kvs[0].Value))
	} else {
		requireStatus(t, codes.Unavailable, "etcdserver: request timed out", err) // The election was slow.
	}
	awaitValue(ordered, "new")
}

func TestProxyRegistersAndListsItsPeers(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	direct := m.Client()
	listed := func(p runningProxy) (urls []string) {
		for _, member := range must(harness.NewClient(t, p.url).MemberList(ctx))(t).Members {
			urls = append(urls, member.ClientURLs...)
		}
		return urls
	}
	require.Equal(t, []string{"me:1"}, listed(grpcProxyFor(t, m, "--advertise-client-url=me:1")))
	a := grpcProxyFor(t, m, "--advertise-client-url=a:1", "--resolver-prefix=proxies", "--resolver-ttl=600")
	waitForCount(t, direct, "proxies/", 1)
	b := grpcProxyFor(t, m, "--advertise-client-url=b:1", "--resolver-prefix=proxies", "--resolver-ttl=5")
	waitForCount(t, direct, "proxies/", 2)
	require.Equal(t, []string{"a:1", "b:1"}, listed(a))
	require.Equal(t, "a:1", must(must(endpoints.NewManager(direct, "proxies"))(t).List(ctx))(t)["proxies/a:1"].Addr)

	must(direct.Revoke(ctx, clientv3.LeaseID(get(t, direct, "proxies/b:1").Kvs[0].Lease)))(t)
	waitForCount(t, direct, "proxies/", 2)
	require.Zero(t, a.Terminate().ExitCode())
	require.Equal(t, []string{"b:1"}, listed(b))
}

func TestProxySyncsEndpointsAndLeavesAFrozenMember(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	first := c.Follower()
	p := grpcProxyFor(t, first, "--endpoints-auto-sync-interval=200ms")
	for _, m := range c.Members {
		p.WaitForLog(m.ClientURL)
	}
	b := p.bare(t)
	stream, _ := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("k")})
	first.Pause()
	defer first.Resume()
	require.NotEmpty(t, eventRevisions(t, stream, putEventually(t, harness.ClientOf(t, c.Others(first)...), "k", "v")))
	harness.Eventually(t, "a write", func(ctx context.Context) error { return b.write(ctx, "k") })
}

func TestProxyFlagsPagesAndNotifications(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	n, metricsURL := listenForNotifications(t), harness.URL(t)
	p := spawnProxy(t, "grpc-proxy", append(n.environment(), "ETCD_NAMESPACE=unread/"), endpointsFlag(m), "--metrics-addr", metricsURL,
		"--data-dir=d", "--dial-keepalive-time=10s", "--dial-keepalive-timeout=5s", "--permit-without-stream", "--max-recv-bytes=100000",
		"--max-concurrent-streams=10", "--grpc-keepalive-min-time=1s", "--grpc-keepalive-interval=0", "--grpc-keepalive-timeout=1s",
		"--enable-pprof", "--debug=false", "--experimental-serializable-ordering", "--experimental-leasing-prefix=l",
		"--experimental-enable-grpc-logging", "--insecure-discovery=true", "--self-signed-cert-validity=2", "--tls-min-version=TLS1.2",
		"--tls-max-version=TLS1.3", "--listen-cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256")
	n.next("READY=1")
	put(t, harness.NewClient(t, p.url), "k", "private")
	require.Equal(t, "private", valueOf(t, m.Client(), "k"))
	for _, url := range []string{p.url, metricsURL} {
		for _, path := range []string{"/health", "/proxy/health"} {
			harness.Eventually(t, path, func(context.Context) error { return expect(`{"health":"true","reason":""}`, httpGet(t, url+path).body) })
		}
		awaitMetrics(t, url, "etcd_server_has_leader == 1")
		awaitMetrics(t, url+"/proxy", `grpc_server_started_total{grpc_method="Put"} == 1`)
	}
	require.Zero(t, p.Terminate().ExitCode())
	n.next("STOPPING=1")
	require.Equal(t, 2, strings.Count(p.Log(), "does nothing"))
	require.Contains(t, p.Log(), "/etcdserverpb.KV/Put")
	require.NotContains(t, p.Log(), "private")

	for flag, complaint := range map[string]string{
		"--resolver-prefix=p": "--resolver-ttl", "--cert=c": "--key", "--dial-keepalive-time=5": "duration", "--nonsense": "--nonsense",
		"--cacert=missing": "missing", "--tls-min-version=SSL": "--tls-min-version", "--endpoints=nowhere": "no port",
		"--listen-addr=" + strings.TrimPrefix(m.PeerURL, "http://"): "in use", "--trusted-ca-file=c": "--cert-file",
	} {
		refused := spawnProxy(t, "grpc-proxy", nil, endpointsFlag(m), flag)
		require.Equal(t, 1, refused.Wait().ExitCode(), flag)
		require.Contains(t, refused.Log(), complaint)
	}
	_, port, _ := strings.Cut(harness.Address(t), ":")
	for _, command := range []string{"gateway", "grpc-proxy"} {
		for _, hosts := range [][2]string{{"127.0.0.1", "127.0.0.1"}, {"0.0.0.0", "127.0.0.1"}, {"localhost", "127.0.0.1"}, {"127.0.0.1", "localhost"}} {
			looped := spawnProxy(t, command, nil, "--listen-addr="+hosts[0]+":"+port, "--endpoints="+hosts[1]+":"+port)
			require.Equal(t, 1, looped.Wait().ExitCode(), hosts)
			require.Contains(t, looped.Log(), "is --listen-addr")
		}
	}
	help := spawnProxy(t, "gateway", nil, "--help")
	require.Zero(t, help.Wait().ExitCode())
	require.Contains(t, help.Log(), "--retry-delay")
}
