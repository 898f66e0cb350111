package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

func TestProxyThousandWatchersMakeOne(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	direct, p := m.Client(), grpcProxyFor(t, m)
	old := put(t, direct, "k", "old")
	b := p.bare(t)
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	var streams []pb.Watch_WatchClient
	for i := range 1000 {
		stream := must(b.Watch(watchCtx))(t)
		create := &pb.WatchCreateRequest{Key: []byte("k"), PrevKv: i%2 == 0}
		if i%100 == 0 {
			create.StartRevision = old
		}
		require.NoError(t, stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
		streams = append(streams, stream)
	}
	for i, stream := range streams {
		require.True(t, must(stream.Recv())(t).Created)
		if i%100 == 0 {
			require.Equal(t, []int64{old}, eventRevisions(t, stream, old))
		}
	}
	awaitMetrics(t, p.url+"/proxy", "etcd_grpc_proxy_watchers_coalescing_total == 999")
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 1")
	put(t, direct, "k", "new")
	for i, stream := range streams {
		event := must(stream.Recv())(t).Events[0]
		require.Equal(t, "new", string(event.Kv.Value))
		require.Equal(t, i%2 == 0, event.PrevKv != nil)
	}
	cancel()
	awaitMetrics(t, m.ClientURL, memberWatchers+" == 0")
}

// The watcher is a bare stream, which would not resume by itself.
func TestProxyLosesNoEventAndRepeatsNoWriteWhenItsMemberDies(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	p := startProxy(t, "grpc-proxy", endpointsFlag(c.Members...))
	b := p.bare(t)
	stream, created := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("k")})
	var victim *harness.Member
	for _, m := range c.Members {
		if m.ID() == created.Header.MemberId {
			victim = m
		}
	}
	direct := harness.ClientOf(t, c.Others(victim)...)
	acknowledged := make(chan string, 1<<16)
	writeCtx, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		defer close(acknowledged)
		for i := 0; writeCtx.Err() == nil; i++ {
			if _, err := b.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: fmt.Append(nil, i)}); err == nil {
				acknowledged <- fmt.Sprint(i)
			}
		}
	}()
	var wanted []string
	for i := range 100 {
		if wanted = append(wanted, receive(t, acknowledged)); i == 30 {
			victim.Kill()
			putEventually(t, direct, "other", "v")
		}
	}
	harness.Eventually(t, "another member", func(ctx context.Context) error { return b.read(ctx, "k") })
	stop()
	for value := range acknowledged {
		wanted = append(wanted, value)
	}
	last := put(t, direct, "k", "last")

	seen := map[string]bool{}
	for revision := int64(0); revision < last; {
		for _, event := range must(stream.Recv())(t).Events {
			require.False(t, seen[string(event.Kv.Value)], "%s came twice", event.Kv.Value)
			seen[string(event.Kv.Value)], revision = true, event.Kv.ModRevision
			require.EqualValues(t, len(seen), event.Kv.Version, "an event is missing")
		}
	}
	for _, value := range wanted {
		require.True(t, seen[value], value)
	}
}

func TestProxySlowWatcherDelaysNobodyAndMissesNothing(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--unsafe-no-fsync")
	direct, p := m.Client(), grpcProxyFor(t, m)
	create := &pb.WatchCreateRequest{Key: []byte("k")}
	narrow := bareOn(harness.Dial(t, p.url, grpc.WithStaticStreamWindowSize(64<<10)))
	slow, _ := narrow.openWatcher(ctx, t, create)
	quick, _ := p.bare(t).openWatcher(ctx, t, create)
	write := func(count int) (revisions []int64) {
		for range count {
			revision := put(t, direct, "k", strings.Repeat("v", 256<<10))
			require.Equal(t, []int64{revision}, eventRevisions(t, quick, revision))
			revisions = append(revisions, revision)
		}
		return revisions
	}
	revisions := write(24)
	awaitMetrics(t, p.url+"/proxy", "etcd_grpc_proxy_watchers_coalescing_total == 0")
	require.Equal(t, revisions, eventRevisions(t, slow, revisions[23]))
	awaitMetrics(t, p.url+"/proxy", "etcd_grpc_proxy_watchers_coalescing_total == 1")

	// Nothing was kept for it, so a compaction overtakes it.
	last := write(24)[23]
	must(direct.Compact(ctx, last, clientv3.WithCompactPhysical()))(t)
	response := must(slow.Recv())(t)
	for ; !response.Canceled; response = must(slow.Recv())(t) {
		require.Less(t, response.Events[0].Kv.ModRevision, last)
	}
	require.Equal(t, last, response.CompactRevision)
	write(1)
}

func TestProxyNotifiesProgressAndFragments(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--watch-progress-notify-interval=100ms")
	direct := m.Client()
	b := grpcProxyFor(t, m, "--max-send-bytes=1000").bare(t)
	for i := range 6 {
		put(t, direct, fmt.Sprint("big/", i), strings.Repeat("v", 400<<10))
	}
	big, _ := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("big/"), RangeEnd: []byte("big0"), PrevKv: true, Fragment: true})
	must(direct.Delete(ctx, "big/", clientv3.WithPrefix()))(t)
	for i := range 6 {
		response := must(big.Recv())(t)
		require.Len(t, response.Events, 1)
		require.Equal(t, i < 5, response.Fragment)
	}

	noPut := []pb.WatchCreateRequest_FilterType{pb.WatchCreateRequest_NOPUT}
	quiet, _ := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("k"), ProgressNotify: true, Filters: noPut, WatchId: 7})
	for last, told := put(t, direct, "k", "v"), int64(0); told < last; {
		response := must(quiet.Recv())(t)
		require.Empty(t, response.Events)
		require.EqualValues(t, 7, response.WatchId)
		told = response.Header.Revision
	}
	_, err := b.Put(ctx, &pb.PutRequest{Key: make([]byte, 2000)})
	require.ErrorContains(t, err, "larger than max")
}

func TestProxyEndsWhatRequiresALeader(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 2, "--heartbeat-interval=50", "--election-timeout=500")
	p := grpcProxyFor(t, c.Members[0])
	b, create := p.bare(t), &pb.WatchCreateRequest{Key: []byte("k")}
	strict, _ := b.openWatcher(clientv3.WithRequireLeader(ctx), t, create)
	patient, _ := b.openWatcher(ctx, t, create)
	c.Members[1].Kill()
	requireStatus(t, codes.Unavailable, "etcdserver: no leader", errorOf(strict.Recv()))
	requireStatus(t, codes.Unavailable, "etcdserver: no leader", b.readLocally(clientv3.WithRequireLeader(ctx), "k"))
	require.NoError(t, b.readLocally(ctx, "k"))
	require.Equal(t, 503, httpGet(t, p.url+"/health").status)
	c.Members[1].Start()
	require.NotEmpty(t, eventRevisions(t, patient, putEventually(t, c.Client(), "k", "v")))
}
