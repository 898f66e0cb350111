package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

func TestLimitsOfOneRequest(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	capMemory(t, m, 100)
	kv := pb.NewKVClient(m.Conn())

	bomb := &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 128<<20)}
	requireStatus(t, codes.ResourceExhausted, "grpc: received message after decompression larger than max 2097152",
		errorOf(kv.Put(ctx, bomb, grpc.UseCompressor(gzip.Name))))

	nest := func(inner *pb.TxnRequest, width, depth int) *pb.TxnRequest {
		for range depth {
			op := &pb.RequestOp{Request: &pb.RequestOp_RequestTxn{RequestTxn: inner}}
			inner = &pb.TxnRequest{Success: slices.Repeat([]*pb.RequestOp{op}, width)}
		}
		return inner
	}
	must(kv.Txn(ctx, nest(&pb.TxnRequest{}, 10, 4)))(t)
	requireStatus(t, codes.InvalidArgument, "etcdserver: too many operations in txn request",
		errorOf(kv.Txn(ctx, nest(&pb.TxnRequest{}, 8, 5))))
	if _, err := kv.Txn(ctx, nest(&pb.TxnRequest{}, 1, 400)); !strings.Contains(fmt.Sprint(err), "nests more than 600 deep") {
		t.Errorf("a deep transaction got %v", err)
	}

	for body, want := range map[string]string{
		`{"a":` + strings.Repeat("[", 100_000):   "exceeded max depth",
		`{"a":"` + strings.Repeat("x", 6400<<10): "received JSON message larger than max",
	} {
		if reply := httpDo(t, "POST", m.ClientURL+"/v3/kv/txn", body); !strings.Contains(reply.body, want) {
			t.Errorf("wanted %q, and got %v", want, reply)
		}
	}
	if reply := httpGet(t, m.ClientURL+"/version", "X-Long", strings.Repeat("h", 70_000)); reply.status != 431 {
		t.Errorf("long headers got %v", reply)
	}
	for _, bound := range []string{"message", "txn_ops", "headers"} {
		awaitRefusal(t, m, bound)
	}
}

func TestLimitsOnWatchersAndLockWaiters(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--max-watchers=100")
	greedy := must(pb.NewWatchClient(m.Conn()).Watch(ctx))(t)
	ask := func(request *pb.WatchRequest) *pb.WatchResponse {
		require.NoError(t, greedy.Send(request))
		return must(greedy.Recv())(t)
	}
	create := func(key string) string {
		request := &pb.WatchCreateRequest{Key: []byte(key)}
		return ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}).CancelReason
	}
	const refusal = "bulkhead: too many watchers"
	require.Equal(t, refusal, create(strings.Repeat("k", 100*512)))
	for range 50 {
		require.Equal(t, "", create("k"))
	}
	require.Equal(t, refusal, create("k"))
	ask(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{}}})
	require.Equal(t, "", create("k"))

	other := harness.NewClient(t, m.ClientURL)
	events := other.Watch(ctx, "other", clientv3.WithRev(1))
	put(t, other, "other", "v")
	require.Len(t, receive(t, events).Events, 1)

	// One holds the lock, eight wait, and so the first to end is a refusal.
	locks := v3lockpb.NewLockClient(harness.Dial(t, m.ClientURL))
	lock := func() (*v3lockpb.LockResponse, error) {
		return locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte("l")})
	}
	held := must(lock())(t)
	ended := make(chan error, 9)
	for range cap(ended) {
		go func() { ended <- errorOf(lock()) }()
	}
	requireStatus(t, codes.Unavailable, "bulkhead: too many calls wait for a lock or an election", receive(t, ended))
	must(locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: held.Key}))(t)
	require.NoError(t, receive(t, ended))
}

func TestLimitsOnAlarms(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	maintenance := pb.NewMaintenanceClient(m.Conn())
	raise := func(id uint64) error {
		return errorOf(maintenance.Alarm(ctx,
			&pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: id, Alarm: pb.AlarmType_NOSPACE}))
	}
	var raising sync.WaitGroup
	for id := range uint64(256) {
		raising.Go(func() { raise(id) })
	}
	raising.Wait()
	requireStatus(t, codes.ResourceExhausted, "bulkhead: too many alarms are raised", raise(256))
	require.NoError(t, raise(m.ID()))
}

func TestLimitsOnConnections(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--max-connections=20")
	client := m.Client()
	put(t, client, "k", "before")
	for range 20 {
		dialRaw(t, m.ClientURL)
	}
	harness.Eventually(t, "a refusal", func(ctx context.Context) error {
		_, err := pb.NewKVClient(harness.Dial(t, m.ClientURL)).Put(ctx, &pb.PutRequest{Key: []byte("k")})
		return expect("bulkhead: the member has too many connections", status.Convert(err).Message())
	})
	awaitHealthy(t, m)
	must(client.Put(ctx, "k", "after"))(t)
}

func awaitHealthy(t testing.TB, m *harness.Member) {
	harness.Eventually(t, "a healthy answer on a new connection", func(ctx context.Context) error {
		reply, err := tryHTTP(ctx, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, "GET", m.ClientURL+"/health", "")
		return errors.Join(err, expect(200, reply.status))
	})
}

func TestLimitsOnThePeerPortSparePeers(t *testing.T) {
	begin(t)
	c := harness.Start(t, 2)
	for range 1100 {
		dialRaw(t, c.Members[0].PeerURL)
	}
	awaitRefusal(t, c.Members[0], "connections")
	c.Members[1].Kill()
	c.Members[1].Start()
	putEventually(t, c.Members[0].Client(), "k", "v")
}

// Together these connections would have the front end hold 900 MB.
func TestLimitsOnMemoryInFlight(t *testing.T) {
	begin(t)
	m := harness.Single(t, "--max-inflight-bytes=16777216")
	capMemory(t, m, 160)
	client := m.Client()
	large := strings.Repeat("v", 1<<20)
	put(t, client, "large", large)

	read := rawMessage(t, &pb.RangeRequest{Key: []byte("large")})
	most := rawMessage(t, &pb.PutRequest{Key: []byte("k"), Value: []byte(large)})[:16<<10]
	for range 100 {
		unread, partial, json := dialRaw(t, m.ClientURL), dialRaw(t, m.ClientURL), dialPlain(t, m.ClientURL)
		for stream := uint32(1); stream < 10; stream += 2 {
			unread.Write(rawCall(stream, "/etcdserverpb.KV/Range", read))
		}
		for stream := uint32(1); stream < 6; stream += 2 {
			partial.Write(rawOpen(stream, "/etcdserverpb.KV/Put"))
			partial.Write(bytes.Repeat(rawFrame(frameData, 0, stream, most), 60))
		}
		io.WriteString(json, "POST /v3/kv/put HTTP/1.1\r\nHost: h\r\nContent-Length: 2000000\r\n\r\n{\"value\":\""+large)
	}
	awaitRefusal(t, m, "memory")
	awaitRefusal(t, m, "stalled")
	putEventually(t, client, "again", large)
	require.True(t, large == valueOf(t, client, "again"))
}
