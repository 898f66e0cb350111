package interop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"bulkhead/tests/interop/harness"
)

// The flood lasts for two of the leases' lifetimes, so each lives only if its renewals get through.
func TestOverloadExpiresNoLeaseAndCausesNoElection(t *testing.T) {
	ctx := harness.Context(t)
	const ttl = 5
	c := harness.Start(t, 3, "--election-timeout=3000", "--disk-stall-timeout=3s")
	leader := c.Leader()
	capMemory(t, leader, 400)
	putMany(t, leader.Client(), "listed/", 100, "v")
	term := leader.Status().RaftTerm
	var leases []clientv3.LeaseID
	for _, m := range c.Members {
		id := must(m.Client().Grant(ctx, ttl))(t).ID
		renewals := must(m.Client().KeepAlive(ctx, id))(t)
		go func() {
			for range renewals {
			}
		}()
		leases = append(leases, id)
	}

	calls := [][2]string{
		{"/etcdserverpb.KV/Put", string(rawMessage(t, &pb.PutRequest{Key: []byte("flood"), Value: make([]byte, 256)}))},
		{"/etcdserverpb.KV/Range", string(rawMessage(t, &pb.RangeRequest{Key: []byte("listed/"), RangeEnd: []byte("listed0"), CountOnly: true}))},
		{"/etcdserverpb.Lease/LeaseKeepAlive", string(rawMessage(t, &pb.LeaseKeepAliveRequest{ID: 1}))},
	}
	flooding := dialRaw(t, leader.ClientURL)
	go io.Copy(io.Discard, flooding)
	go func() {
		const streamsMax = 20_000_000
		for stream := uint32(1); stream < 2*streamsMax; {
			var batch []byte
			for range 1000 {
				call := calls[stream%3]
				batch = append(batch, rawCall(stream, call[0], []byte(call[1]))...)
				stream += 2
			}
			if _, err := flooding.Write(batch); err != nil {
				return
			}
		}
	}()

	for end := time.Now().Add(2 * ttl * time.Second); time.Now().Before(end); time.Sleep(time.Second) {
		put(t, leader.Client(), "other", "v")
		require.Equal(t, 200, httpGet(t, leader.ClientURL+"/health").status)
	}
	flooding.Close()
	require.NotEmpty(t, get(t, leader.Client(), "flood").Kvs)
	for _, id := range leases {
		if left := must(c.Client().TimeToLive(ctx, id))(t).TTL; left < 0 {
			t.Errorf("lease %x expired", id)
		}
	}
	for _, m := range c.Members {
		require.Equal(t, term, m.Status().RaftTerm)
	}
}

// A fast member may keep up with the flood above, shares or none. While Raft is frozen nothing ends, so here the
// flood holds all that it is allowed. The other connection is bare, since etcd's client would repeat a call that was shed.
func TestOverloadLeavesRoomForAnotherConnection(t *testing.T) {
	t.Parallel()
	const lease = 7
	for method, messages := range map[string][2]proto.Message{
		"KV/Put":               {&pb.PutRequest{Key: []byte("k")}, &pb.PutResponse{}},
		"Lease/LeaseKeepAlive": {&pb.LeaseKeepAliveRequest{ID: lease}, &pb.LeaseKeepAliveResponse{}},
	} {
		t.Run(method, func(t *testing.T) {
			ctx := harness.Context(t)
			path, request, response := "/etcdserverpb."+method, messages[0], messages[1]
			m := harness.Single(t, "--election-timeout=10000", "--daemon-hang-timeout=0")
			other := harness.Dial(t, m.ClientURL)
			must(pb.NewLeaseClient(other).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: lease, TTL: 600}))(t)
			raft := pidOfProgram(t, m, "bulkhead-raft")
			require.NoError(t, syscall.Kill(raft, syscall.SIGSTOP))
			defer syscall.Kill(raft, syscall.SIGCONT)

			const calls = 101_000 // More than all connections together may have unanswered.
			var batch []byte
			message := rawMessage(t, request)
			for i := range uint32(calls) {
				batch = append(batch, rawCall(2*i+1, path, message)...)
			}
			flooding := dialRaw(t, m.ClientURL)
			go io.Copy(io.Discard, flooding)
			must(flooding.Write(batch))(t)
			awaitRefusal(t, m, "requests")

			call := must(other.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, path))(t)
			require.NoError(t, call.SendMsg(request))
			// The front end refuses this by itself, and so has read the call before it.
			require.ErrorIs(t, errorOf(pb.NewKVClient(other).Put(ctx, &pb.PutRequest{})), rpctypes.ErrGRPCEmptyKey)
			require.NoError(t, syscall.Kill(raft, syscall.SIGCONT))
			require.NoError(t, call.RecvMsg(response))
			if put, ok := response.(*pb.PutResponse); ok {
				require.Less(t, put.Header.Revision, int64(calls/10), "it waited behind the flood")
			} else {
				require.EqualValues(t, 600, response.(*pb.LeaseKeepAliveResponse).TTL)
			}
		})
	}
}

func TestOverloadOfFramesLeavesTheMemberServing(t *testing.T) {
	begin(t)
	m := harness.Single(t, "--grpc-keepalive-min-time=0s")
	capMemory(t, m, 150)
	write := rawMessage(t, &pb.PutRequest{Key: []byte("flood")})
	reset := func(stream uint32) []byte { return rawFrame(frameReset, 0, stream, []byte{0, 0, 0, 8}) }
	for name, each := range map[string]func(uint32) []byte{
		"resets": func(stream uint32) []byte {
			return append(rawCall(stream, "/etcdserverpb.KV/Put", write), reset(stream)...)
		},
		"resets of watches": func(stream uint32) []byte {
			return append(rawOpen(stream, "/etcdserverpb.Watch/Watch"), reset(stream)...)
		},
		"pings":    func(uint32) []byte { return rawFrame(framePing, 0, 0, make([]byte, 8)) },
		"settings": func(uint32) []byte { return rawFrame(frameSettings, 0, 0, []byte{0, 4, 0, 1, 0, 0}) },
		"continuations": func(stream uint32) []byte {
			if stream == 1 {
				return rawFrame(frameHeaders, 0, 1, nil)
			}
			return rawFrame(frameContinuation, 0, 1, []byte("\x00\x01a\x01b"))
		},
	} {
		for _, url := range []string{m.ClientURL, m.PeerURL} {
			done := inBackground(func() (int, error) { flood(t, url, 20_000, each); return 0, nil })
			put(t, m.Client(), name, "during")
			await(t, done)
			put(t, harness.NewClient(t, m.ClientURL), name, "after")
		}
	}
}

// While Raft is frozen nothing ends, so the connection passes its share of 8 MiB.
func TestOverloadShedsWritesThatTheClientRepeatsByItself(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--max-inflight-bytes=16777216", "--election-timeout=10000")
	client := must(clientv3.New(clientv3.Config{Endpoints: []string{m.ClientURL}, MaxUnaryRetries: 10_000,
		BackoffWaitBetween: 200 * time.Millisecond, Logger: zap.NewNop()}))(t)
	defer client.Close()
	raft := pidOfProgram(t, m, "bulkhead-raft")
	require.NoError(t, syscall.Kill(raft, syscall.SIGSTOP))
	ended := make(chan error, 36)
	for sent := range cap(ended) {
		// The client interleaves what it sends. All at once, the halves of requests could pass their own bound first.
		if sent%12 == 0 {
			awaitMetrics(t, m.ClientURL, fmt.Sprint("etcd_server_proposals_pending == ", sent))
		}
		go func() { ended <- errorOf(client.Put(ctx, "k", strings.Repeat("v", 256<<10))) }()
	}
	awaitRefusal(t, m, "requests")
	require.NoError(t, syscall.Kill(raft, syscall.SIGCONT))
	for range cap(ended) {
		require.NoError(t, receive(t, ended))
	}
	require.EqualValues(t, cap(ended), get(t, client, "k").Kvs[0].Version)
}

func TestOverloadOfDescriptorsLeavesTheMemberServing(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	capMemory(t, m, 100)
	client := m.Client()
	put(t, client, "k", "before")
	limit := func(files int) {
		pid := strconv.Itoa(pidOfProgram(t, m, "bulkhead-api"))
		must(exec.Command("prlimit", "--pid", pid, fmt.Sprintf("--nofile=%d:", files)).Output())(t)
	}

	limit(128)
	var conns []net.Conn
	for range 400 {
		conns = append(conns, dialRaw(t, m.ClientURL))
	}
	awaitHealthy(t, m)
	// A new applier comes with new rings, for which the front end needs descriptors.
	m.KillOne(pidOfProgram(t, m, "bulkhead-apply"))
	putEventually(t, client, "k", "few left")

	limit(4)
	dialRaw(t, m.ClientURL)
	m.WaitForLog("cannot accept connections")
	put(t, client, "k", "none left")

	limit(128)
	for _, conn := range conns {
		conn.Close()
	}
	putEventually(t, harness.NewClient(t, m.ClientURL), "k", "after")
}

func TestOverloadIsNotAThousandClients(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for _, connections := range []int{1, 100} {
		var clients sync.WaitGroup
		for range connections {
			kv := pb.NewKVClient(harness.Dial(t, m.ClientURL))
			for range 1000 / connections {
				clients.Go(func() { putAndRead(ctx, t, kv) })
			}
		}
		clients.Wait()
	}
	if metrics := httpGet(t, m.ClientURL+"/metrics").body; strings.Contains(metrics, "bulkhead_refusals_total{") {
		t.Error("something was refused")
	}
}

func putAndRead(ctx context.Context, t testing.TB, kv pb.KVClient) {
	for range 2 {
		_, putErr := kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, 256)})
		if err := errors.Join(putErr, errorOf(kv.Range(ctx, &pb.RangeRequest{Key: []byte("k")}))); err != nil {
			t.Error(err)
		}
	}
}
