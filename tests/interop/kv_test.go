package interop

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"bulkhead/tests/interop/harness"
)

func TestKVLifeOfAKey(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	client := c.Follower().Client()
	require.EqualValues(t, 1, get(t, client, "k").Header.Revision)

	require.Nil(t, must(client.Put(ctx, "k", "one", clientv3.WithPrevKV()))(t).PrevKv)
	second := must(client.Put(ctx, "k", "two", clientv3.WithPrevKV()))(t)
	requireProto(t, &mvccpb.KeyValue{Key: []byte("k"), Value: []byte("one"), CreateRevision: 2, ModRevision: 2, Version: 1}, second.PrevKv)
	require.EqualValues(t, 4, put(t, client, "k", "two"), "an unchanged value still takes a revision")
	for _, m := range c.Members {
		requireProto(t, &mvccpb.KeyValue{Key: []byte("k"), Value: []byte("two"), CreateRevision: 2, ModRevision: 4, Version: 3},
			get(t, m.Client(), "k").Kvs[0])
	}

	deleted := must(client.Delete(ctx, "k", clientv3.WithPrevKV()))(t)
	require.EqualValues(t, 1, deleted.Deleted)
	require.EqualValues(t, 4, deleted.PrevKvs[0].ModRevision)
	require.EqualValues(t, 5, must(client.Delete(ctx, "k"))(t).Header.Revision, "deleting nothing takes no revision")

	put(t, client, "k", "three")
	requireProto(t, &mvccpb.KeyValue{Key: []byte("k"), Value: []byte("three"), CreateRevision: 6, ModRevision: 6, Version: 1},
		get(t, client, "k", clientv3.WithSerializable()).Kvs[0])
	require.Equal(t, "one", valueOf(t, client, "k", clientv3.WithRev(2)))
	past := get(t, client, "k", clientv3.WithRev(5))
	require.Empty(t, past.Kvs)
	require.EqualValues(t, 6, past.Header.Revision)
}

func TestKVRangeOptions(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	lease := must(client.Grant(ctx, longTTL))(t).ID
	// Revisions 2 to 11. By creation: c a d b. By change: b d c a. By version: b a d c. By value: d c b a.
	for _, write := range []string{"c0", "a0", "d0", "b3", "d0", "d1", "c0", "c0", "c2", "a4"} {
		put(t, client, write[:1], write[1:], clientv3.WithLease(lease))
	}
	type options = []clientv3.OpOption
	sorted, limit := clientv3.WithSort, clientv3.WithLimit
	for name, test := range map[string]struct {
		options options
		want    string
		more    bool
	}{
		"all":                  {nil, "abcd", false},
		"limit":                {options{limit(2)}, "ab", true},
		"exact limit":          {options{limit(4)}, "abcd", false},
		"count only":           {options{clientv3.WithCountOnly(), limit(1)}, "", false},
		"by key, descending":   {options{sorted(clientv3.SortByKey, clientv3.SortDescend), limit(3)}, "dcb", true},
		"by creation":          {options{sorted(clientv3.SortByCreateRevision, clientv3.SortAscend)}, "cadb", false},
		"by change":            {options{sorted(clientv3.SortByModRevision, clientv3.SortDescend)}, "acdb", false},
		"by version":           {options{sorted(clientv3.SortByVersion, clientv3.SortAscend)}, "badc", false},
		"by value":             {options{sorted(clientv3.SortByValue, clientv3.SortAscend), limit(1)}, "d", true},
		"by a value not shown": {options{sorted(clientv3.SortByValue, clientv3.SortAscend), clientv3.WithKeysOnly()}, "dcba", false},
		"no order sorts only what the limit fetched": {
			options{sorted(clientv3.SortByValue, clientv3.SortNone), limit(1)}, "b", true},
		"min change":       {options{clientv3.WithMinModRev(10)}, "ac", false},
		"max change":       {options{clientv3.WithMaxModRev(7)}, "bd", false},
		"min creation":     {options{clientv3.WithMinCreateRev(4)}, "bd", false},
		"max creation":     {options{clientv3.WithMaxCreateRev(3)}, "ac", false},
		"filter and limit": {options{clientv3.WithMinCreateRev(4), limit(1)}, "b", true},
		"past and sorted":  {options{clientv3.WithRev(5), sorted(clientv3.SortByModRevision, clientv3.SortAscend)}, "cadb", false},
	} {
		response := get(t, client, "a", append(test.options, clientv3.WithFromKey())...)
		require.Equal(t, test.want, strings.Join(keysOf(response.Kvs), ""), name)
		require.Equal(t, test.more, response.More, name)
		require.EqualValues(t, 4, response.Count, "%s: count ignores limits and filters", name)
	}
	require.Equal(t, []string{"b", "c"}, keysOf(get(t, client, "b", clientv3.WithRange("d")).Kvs))
	require.Zero(t, get(t, client, "d", clientv3.WithRange("b")).Count)
	requireProto(t, &mvccpb.KeyValue{Key: []byte("b"), CreateRevision: 5, ModRevision: 5, Version: 1},
		get(t, client, "b", clientv3.WithKeysOnly()).Kvs[0])
}

func TestKVKeysAreArbitraryBytes(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	keys := []string{"\x00", "a", "a\x00", "a\x00\x00", "a\x00\x01", "a\x01", "a\xff", "b" + strings.Repeat("k", 1<<20), "\xff", "\xff\xff"}
	for _, key := range slices.Backward(keys) {
		put(t, client, key, key[:1])
	}
	m.Stop()
	m.Start()
	require.True(t, slices.Equal(keys, keysOf(get(t, client, "", clientv3.WithPrefix()).Kvs)))
	require.Equal(t, keys[2:5], keysOf(get(t, client, "a\x00", clientv3.WithPrefix()).Kvs))
	deleted := must(client.Delete(ctx, "a", clientv3.WithPrefix(), clientv3.WithPrevKV()))(t)
	require.Equal(t, keys[1:7], keysOf(deleted.PrevKvs))
	require.EqualValues(t, len(keys)+2, deleted.Header.Revision)
}

func TestKVPagesAtOneRevision(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	want := putMany(t, client, "item/", 450, "v")
	revision := get(t, client, "item/").Header.Revision
	var got []string
	for from, more := "item/", true; more; from = got[len(got)-1] + "\x00" {
		page := get(t, client, from, clientv3.WithRange("item0"), clientv3.WithLimit(100), clientv3.WithRev(revision))
		require.EqualValues(t, len(want)-len(got), page.Count)
		got, more = append(got, keysOf(page.Kvs)...), page.More
		must(client.Delete(ctx, want[len(want)-len(got)]))(t)
		put(t, client, fmt.Sprint("item/new", len(got)), "v")
	}
	require.Equal(t, want, got)
}

func TestKVPutKeepsValueOrLease(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	lease := must(client.Grant(ctx, longTTL))(t).ID
	state := func() string {
		kv := get(t, client, "k").Kvs[0]
		return fmt.Sprintf("%s %v", kv.Value, kv.Lease == int64(lease))
	}
	put(t, client, "k", "one")
	put(t, client, "k", "", clientv3.WithIgnoreValue(), clientv3.WithLease(lease))
	require.Equal(t, "one true", state())
	put(t, client, "k", "two", clientv3.WithIgnoreLease())
	require.Equal(t, "two true", state())
	put(t, client, "k", "three")
	require.Equal(t, "three false", state())
	must(client.Revoke(ctx, lease))(t)
	require.Equal(t, "three false", state(), "a detached key outlives the lease")
}

func TestKVTxnCompares(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	lease := must(client.Grant(ctx, longTTL))(t).ID
	put(t, client, "a", "x")
	put(t, client, "a", "m", clientv3.WithLease(lease))
	put(t, client, "ab", "n")
	compare := clientv3.Compare
	for i, test := range []struct {
		compare clientv3.Cmp
		want    bool
	}{
		{compare(clientv3.Value("a"), "=", "m"), true},
		{compare(clientv3.Value("a"), "<", "m"), false},
		{compare(clientv3.Version("a"), ">", 1), true},
		{compare(clientv3.CreateRevision("a"), "=", 2), true},
		{compare(clientv3.ModRevision("a"), "!=", 3), false},
		{compare(clientv3.LeaseValue("a"), "=", lease), true},
		{compare(clientv3.CreateRevision("missing"), "=", 0), true},
		{compare(clientv3.Value("missing"), "=", ""), false},
		{compare(clientv3.Value("missing"), "!=", "x"), false},
		{compare(clientv3.ModRevision("a").WithPrefix(), "<", 5), true},
		{compare(clientv3.ModRevision("a").WithPrefix(), "<", 4), false},
	} {
		response := must(client.Txn(ctx).If(test.compare).Then(clientv3.OpGet("a")).Else(clientv3.OpGet("ab")).Commit())(t)
		require.Equal(t, test.want, response.Succeeded, "compare %d", i)
		require.Equal(t, test.want, string(response.Responses[0].GetResponseRange().Kvs[0].Key) == "a", "compare %d", i)
		require.EqualValues(t, 4, response.Header.Revision)
	}
}

func TestKVTxnIsAllOrNothing(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	put(t, client, "old", "v")
	nested := func(last clientv3.Op) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).Then(clientv3.OpGet("old"), clientv3.OpPut("a", "1"), clientv3.OpDelete("old"),
			clientv3.OpTxn(nil, []clientv3.Op{last}, nil)).Commit()
	}
	require.Equal(t, rpctypes.ErrLeaseNotFound, errorOf(nested(clientv3.OpPut("b", "2", clientv3.WithLease(404)))))
	require.Equal(t, []string{"old"}, keysOf(get(t, client, "", clientv3.WithPrefix()).Kvs))

	response := must(nested(clientv3.OpPut("b", "2")))(t)
	requireProto(t, &pb.ResponseHeader{Revision: 2}, response.Responses[0].GetResponseRange().Header)
	requireProto(t, &pb.ResponseHeader{Revision: 3}, response.Responses[1].GetResponsePut().Header)
	requireProto(t, &pb.ResponseHeader{}, response.Responses[3].GetResponseTxn().Header)
	require.Equal(t, []string{"a", "b"}, keysOf(get(t, client, "", clientv3.WithPrefix(), clientv3.WithMaxModRev(3)).Kvs))
}

func TestKVTxnMayRefillWhatItDeletedToTheEnd(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	put(t, client, "k", "old")
	must(client.Txn(ctx).Then(clientv3.OpDelete("a", clientv3.WithFromKey()), clientv3.OpPut("k", "new")).Commit())(t)
	requireProto(t, &mvccpb.KeyValue{Key: []byte("k"), Value: []byte("new"), CreateRevision: 3, ModRevision: 3, Version: 1},
		get(t, client, "k").Kvs[0])
	requireEvents(t, client.Watch(ctx, "k", clientv3.WithRev(3)), "delete k@3", "put k=new@3")
}

func TestKVCompact(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	client := c.Follower().Client()
	put(t, client, "still", "v")
	for i := range 4 {
		put(t, client, "k", fmt.Sprint(i+3))
	}
	require.EqualValues(t, 6, must(client.Compact(ctx, 5, clientv3.WithCompactPhysical()))(t).Header.Revision)
	for _, m := range c.Members {
		require.Equal(t, "5", valueOf(t, m.Client(), "k", clientv3.WithRev(5)))
		require.Equal(t, "v", valueOf(t, m.Client(), "still", clientv3.WithRev(5)))
		require.Equal(t, rpctypes.ErrCompacted, errorOf(m.Client().Get(ctx, "k", clientv3.WithRev(4))))
	}
	require.Equal(t, rpctypes.ErrCompacted, errorOf(client.Compact(ctx, 5)))
	require.Equal(t, rpctypes.ErrFutureRev, errorOf(client.Compact(ctx, 7)))

	// With nothing left to infer it from, the revision must still survive a crash.
	last := must(client.Delete(ctx, "", clientv3.WithPrefix()))(t).Header.Revision
	must(client.Compact(ctx, last, clientv3.WithCompactPhysical()))(t)
	c.Kill()
	c.Start()
	harness.Eventually(t, "a read", func(ctx context.Context) error { return errorOf(client.Get(ctx, "k")) })
	require.Equal(t, last+1, put(t, client, "k", "new"))
	require.Equal(t, rpctypes.ErrCompacted, errorOf(client.Get(ctx, "k", clientv3.WithRev(last-1))))
}

func TestKVRangeStream(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	putMany(t, client, "k", 1000, strings.Repeat("v", 8<<10))
	for name, options := range map[string][]clientv3.OpOption{
		"all":        {},
		"limit":      {clientv3.WithLimit(333)},
		"past":       {clientv3.WithRev(4)},
		"keys only":  {clientv3.WithKeysOnly(), clientv3.WithSerializable()},
		"count only": {clientv3.WithCountOnly()},
	} {
		options = append(options, clientv3.WithPrefix())
		want := get(t, client, "k", options...)
		got := must(clientv3.GetStreamToGetResponse(must(client.GetStream(ctx, "k", options...))(t)))(t)
		require.Equal(t, keysOf(want.Kvs), keysOf(got.Kvs), name)
		requireProto(t, (*pb.RangeResponse)(want), (*pb.RangeResponse)(got))
	}

	kv := pb.NewKVClient(m.Conn())
	stream := must(kv.RangeStream(ctx, &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}))(t)
	chunk := must(stream.Recv())(t).RangeResponse
	require.Nil(t, chunk.Header, "8 MB is more than one chunk, and only the last has a header")
	deleted := must(client.Delete(ctx, "k", clientv3.WithPrefix()))(t)
	received := len(chunk.Kvs)
	for chunk.Header == nil {
		chunk = must(stream.Recv())(t).RangeResponse
		received += len(chunk.Kvs)
	}
	require.Equal(t, 1000, received, "every chunk is read at the first one's revision")
	require.EqualValues(t, 1000, chunk.Count)
	require.Equal(t, deleted.Header.Revision-1, chunk.Header.Revision)

	refusal := func(request *pb.RangeRequest) error { return errorOf(must(kv.RangeStream(ctx, request))(t).Recv()) }
	requireStatus(t, codes.Unimplemented, "RangeStream does not support custom sort orders",
		refusal(&pb.RangeRequest{Key: []byte("k"), SortOrder: pb.RangeRequest_DESCEND}))
	requireStatus(t, codes.Unimplemented, "RangeStream does not support revision filters",
		refusal(&pb.RangeRequest{Key: []byte("k"), MinModRevision: 1}))
	requireStatus(t, codes.OutOfRange, futureText, refusal(&pb.RangeRequest{Key: []byte("k"), Revision: 1000}))
}
