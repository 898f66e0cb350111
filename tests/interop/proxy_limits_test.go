package interop

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

func proxyRefusals(bound string) string { return `bulkhead_refusals_total{bound="` + bound + `"}` }

func TestProxyLimitsMessagesHeadersAndConnections(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	p := spawnProxyUnder(t, []string{"prlimit", "--nofile=128"}, "grpc-proxy", nil, endpointsFlag(m))
	p.WaitForLog(proxyReady)
	b := p.bare(t)
	require.Equal(t, codes.ResourceExhausted, status.Code(errorOf(b.Put(ctx, &pb.PutRequest{Key: make([]byte, 3<<20)}))))
	require.Equal(t, 431, httpGet(t, p.url+"/health", "Padding", strings.Repeat("p", 65<<10)).status)

	var crowd []net.Conn
	for range 200 {
		crowd = append(crowd, dialRaw(t, p.url))
	}
	harness.Eventually(t, "a refusal", func(ctx context.Context) error {
		return expect(true, strings.Contains(fmt.Sprint(p.bare(t).write(ctx, "k")), "too many connections"))
	})
	require.NoError(t, b.write(ctx, "k"))
	for _, conn := range crowd {
		conn.Close()
	}
	harness.Eventually(t, "room", func(ctx context.Context) error { return p.bare(t).write(ctx, "k") })
	awaitMetrics(t, p.url+"/proxy", proxyRefusals("message")+" == 1", proxyRefusals("headers")+" == 1", proxyRefusals("connections")+" > 0")
}

func TestProxyLimitsWatchersThatAwaitApproval(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	p := grpcProxyFor(t, m)
	greedy := p.bare(t)
	require.NoError(t, greedy.read(ctx, "k"))
	m.Pause()
	create := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: make([]byte, 1<<20)}}}
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	for range 100 {
		must(greedy.Watch(watchCtx))(t).Send(create) // It fails once the proxy refuses.
	}
	awaitMetrics(t, p.url+"/proxy", proxyRefusals("memory")+" > 0")
	cancel()
	m.Resume()
	harness.Eventually(t, "room", func(ctx context.Context) error { return greedy.read(ctx, "k") })
}

func TestProxyLimitsTheFragmentsOfOneResponse(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--max-request-bytes=200000")
	b := grpcProxyFor(t, m, "--max-recv-bytes=1000000").bare(t)
	for i := range 12 {
		put(t, m.Client(), fmt.Sprint("big/", i), strings.Repeat("v", 100_000))
	}
	stream, _ := b.openWatcher(ctx, t, &pb.WatchCreateRequest{Key: []byte("big/"), RangeEnd: []byte("big0")})
	must(m.Client().Delete(ctx, "big/", clientv3.WithPrefix()))(t)
	requireStatus(t, codes.ResourceExhausted, "bulkhead: a watch response is larger than the proxy's --max-recv-bytes", errorOf(stream.Recv()))
}

func TestTcpGatewayLimitsConnections(t *testing.T) {
	t.Parallel()
	address := harness.Address(t)
	serveEcho(t, address, "a")
	p := spawnProxyUnder(t, []string{"prlimit", "--nofile=64"}, "gateway", nil, "--endpoints="+address)
	p.WaitForLog(proxyReady)
	var held []net.Conn
	for range (64 - 32) / 2 {
		held = append(held, dialPlain(t, p.url))
		must(io.ReadFull(held[len(held)-1], make([]byte, 1)))(t)
	}
	require.Empty(t, namesThrough(t, p, 1))
	p.WaitForLog("there are too many")
	held[0].Close()
	harness.Eventually(t, "room", func(context.Context) error { return expect("a", namesThrough(t, p, 1)) })
}
