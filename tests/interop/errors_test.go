package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"bulkhead/tests/interop/harness"
)

func TestErrorsAreExact(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	put(t, m.Client(), "k", "1")
	revision := put(t, m.Client(), "k", "2")
	must(m.Client().Compact(ctx, revision))(t)
	must(pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 1, TTL: longTTL}))(t)

	requests := map[string]proto.Message{
		"KV/Range": &pb.RangeRequest{}, "KV/Put": &pb.PutRequest{}, "KV/DeleteRange": &pb.DeleteRangeRequest{},
		"KV/Txn": &pb.TxnRequest{}, "KV/Compact": &pb.CompactionRequest{}, "Maintenance/HashKV": &pb.HashKVRequest{},
		"Lease/LeaseGrant": &pb.LeaseGrantRequest{}, "Lease/LeaseRevoke": &pb.LeaseRevokeRequest{},
	}
	const putK, deleteK = `success {request_put {key: "k"}} `, `success {request_delete_range {key: "a" range_end: "z"}} `
	reads := func(n int) string { return strings.Repeat(`failure {request_range {key: "k"}} `, n) }
	value := func(bytes int) string { return fmt.Sprintf(`key: "k" value: "%s"`, strings.Repeat("v", bytes)) }
	for i, test := range []struct {
		method, request string
		code            codes.Code
		text            string
	}{
		{"KV/Range", ``, codes.InvalidArgument, "etcdserver: key is not provided"},
		{"KV/Put", `value: "v"`, codes.InvalidArgument, "etcdserver: key is not provided"},
		{"KV/DeleteRange", `range_end: "z"`, codes.InvalidArgument, "etcdserver: key is not provided"},
		{"KV/Txn", `compare {}`, codes.InvalidArgument, "etcdserver: key is not provided"},
		{"KV/Txn", `failure {}`, codes.InvalidArgument, "etcdserver: key not found"},
		{"KV/Put", `key: "none" ignore_value: true`, codes.InvalidArgument, "etcdserver: key not found"},
		{"KV/Put", `key: "none" ignore_lease: true`, codes.InvalidArgument, "etcdserver: key not found"},
		{"KV/Put", `key: "k" value: "v" ignore_value: true`, codes.InvalidArgument, "etcdserver: value is provided"},
		{"KV/Put", `key: "k" lease: 1 ignore_lease: true`, codes.InvalidArgument, "etcdserver: lease is provided"},
		{"KV/Put", `key: "none" lease: 2 ignore_value: true`, codes.NotFound, "etcdserver: requested lease not found"},
		{"KV/Range", `key: "k" sort_order: 3`, codes.InvalidArgument, "etcdserver: invalid sort option"},
		{"KV/Range", `key: "k" sort_target: 5`, codes.InvalidArgument, "etcdserver: invalid sort option"},
		{"KV/Txn", reads(128), codes.OK, ""},
		{"KV/Txn", reads(129), codes.InvalidArgument, "etcdserver: too many operations in txn request"},
		{"KV/Txn", "success {request_txn {" + reads(128) + "}}", codes.InvalidArgument, "etcdserver: too many operations in txn request"},
		{"KV/Txn", putK + putK, codes.InvalidArgument, "etcdserver: duplicate key given in txn request"},
		{"KV/Txn", deleteK + putK, codes.InvalidArgument, "etcdserver: duplicate key given in txn request"},
		{"KV/Txn", putK + "success {request_txn {" + putK + "}}", codes.InvalidArgument, "etcdserver: duplicate key given in txn request"},
		{"KV/Put", value(1536 << 10), codes.InvalidArgument, "etcdserver: request is too large"},
		{"KV/Put", value(2 << 20), codes.ResourceExhausted, "grpc: received message larger than max (2097160 vs. 2097152)"},
		{"KV/Range", `key: "k" revision: 2`, codes.OutOfRange, compactedText},
		{"KV/Txn", putK + `success {request_range {key: "k" revision: 2}}`, codes.OutOfRange, compactedText},
		{"KV/Compact", `revision: 3`, codes.OutOfRange, compactedText},
		{"Maintenance/HashKV", `revision: 2`, codes.OutOfRange, compactedText},
		{"KV/Range", `key: "k" revision: 4`, codes.OutOfRange, futureText},
		{"KV/Compact", `revision: 4`, codes.OutOfRange, futureText},
		{"Maintenance/HashKV", `revision: 4`, codes.OutOfRange, futureText},
		{"Lease/LeaseGrant", `ID: 1 TTL: 5`, codes.FailedPrecondition, "etcdserver: lease already exists"},
		{"Lease/LeaseGrant", `TTL: 9000000001`, codes.OutOfRange, "etcdserver: too large lease TTL"},
		{"Lease/LeaseRevoke", `ID: 2`, codes.NotFound, "etcdserver: requested lease not found"},
	} {
		t.Run(fmt.Sprint(i, test.method), func(t *testing.T) {
			request := proto.Clone(requests[test.method])
			require.NoError(t, prototext.Unmarshal([]byte(test.request), request))
			requireStatus(t, test.code, test.text, m.Conn().Invoke(ctx, "/etcdserverpb."+test.method, request, &emptypb.Empty{}))
		})
	}
	require.Equal(t, revision, get(t, m.Client(), "k").Header.Revision, "a refused request changes nothing")
}

// rawBytes is a codec that sends a []byte as it is.
type rawBytes struct{}

func (rawBytes) Name() string                  { return "proto" }
func (rawBytes) Marshal(v any) ([]byte, error) { return slices.Clone(v.([]byte)), nil }
func (rawBytes) Unmarshal([]byte, any) error   { return nil }

func TestErrorsBelowTheAPI(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	send := func(method, message string) codes.Code {
		return status.Code(m.Conn().Invoke(ctx, method, []byte(message), nil, grpc.ForceCodec(rawBytes{})))
	}
	require.Equal(t, codes.Unimplemented, send("/etcdserverpb.KV/Nothing", ""))
	require.Equal(t, codes.Unimplemented, send("/nothing.Nothing/Range", ""))
	require.Equal(t, codes.Internal, send("/etcdserverpb.KV/Put", "\x0a\x05ab"), "a truncated message")
	require.Equal(t, codes.OK, send("/etcdserverpb.KV/Put", "\x0a\x01k\xf8\x06\x01"), "an unknown field")
	require.EqualValues(t, 2, get(t, m.Client(), "k").Header.Revision)

	must(pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: []byte("small")}, grpc.UseCompressor(gzip.Name)))(t)
	require.Equal(t, "small", valueOf(t, m.Client(), "k"))
}

func TestErrorsWithoutALeader(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	alone := c.Follower()
	put(t, alone.Client(), "k", "v")
	needsLeader := metadata.AppendToOutgoingContext(ctx, "hasleader", "true")
	strict, patient := openWatch(needsLeader, t, alone), openWatch(ctx, t, alone)
	strict.create(&pb.WatchCreateRequest{Key: []byte("k")})
	patient.create(&pb.WatchCreateRequest{Key: []byte("k")})

	for _, m := range c.Others(alone) {
		m.Kill()
	}
	requireStatus(t, codes.Unavailable, noLeaderText, errorOf(strict.Recv()))
	kv := pb.NewKVClient(alone.Conn())
	local := &pb.RangeRequest{Key: []byte("k"), Serializable: true}
	requireStatus(t, codes.Unavailable, noLeaderText, errorOf(kv.Range(needsLeader, local)))
	requireStatus(t, codes.Unavailable, noLeaderText, errorOf(kv.Put(needsLeader, &pb.PutRequest{Key: []byte("k")})))
	require.Len(t, must(kv.Range(ctx, local))(t).Kvs, 1)
	require.Equal(t, []string{noLeaderText}, alone.Status().Errors)

	health := httpGet(t, alone.ClientURL+"/health")
	require.Equal(t, 503, health.status)
	require.JSONEq(t, `{"health":"false","reason":"RAFT NO LEADER"}`, health.body)
	require.Equal(t, 200, httpGet(t, alone.ClientURL+"/health?serializable=true").status)
	require.Equal(t, 200, httpGet(t, alone.ClientURL+"/livez").status)
	require.Equal(t, 200, httpGet(t, alone.ClientURL+"/readyz?exclude=linearizable_read").status)
	ready := inBackground(func() (httpReply, error) { return tryHTTP(ctx, httpClient, "GET", alone.ClientURL+"/readyz", "") })
	requireStatus(t, codes.Unavailable, "etcdserver: request timed out", errorOf(kv.Range(ctx, &pb.RangeRequest{Key: []byte("k")})))
	notReady := must(await(t, ready))(t)
	require.Equal(t, 503, notReady.status)
	require.Contains(t, notReady.body, "[-]linearizable_read failed")

	c.Start()
	harness.Eventually(t, "a read", func(ctx context.Context) error { return errorOf(alone.Client().Get(ctx, "k")) })
	revision := putEventually(t, alone.Client(), "k", "again")
	require.LessOrEqual(t, patient.next().Events[0].Kv.ModRevision, revision, "a stream without hasleader carries on")
}
