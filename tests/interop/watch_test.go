package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

// rawWatch is a watch stream without the official client, which would hide gaps by resuming and reassembling.
type rawWatch struct {
	pb.Watch_WatchClient
	t testing.TB
}

func openWatch(ctx context.Context, t testing.TB, m *harness.Member) rawWatch {
	return openWatchOn(ctx, t, m.Conn())
}

func openWatchOn(ctx context.Context, t testing.TB, conn *grpc.ClientConn) rawWatch {
	return rawWatch{must(pb.NewWatchClient(conn).Watch(ctx))(t), t}
}

func (w rawWatch) next() *pb.WatchResponse {
	w.t.Helper()
	return must(await(w.t, inBackground(w.Recv)))(w.t)
}

func (w rawWatch) sendCreate(create *pb.WatchCreateRequest) {
	require.NoError(w.t, w.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}))
}

// create requires that the answer is the next thing on the stream.
func (w rawWatch) create(create *pb.WatchCreateRequest) *pb.WatchResponse {
	w.t.Helper()
	w.sendCreate(create)
	response := w.next()
	require.True(w.t, response.Created, "got {%v}", response)
	return response
}

func (w rawWatch) cancel(id int64) {
	require.NoError(w.t, w.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}))
}

func (w rawWatch) requestProgress() error {
	return w.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

// keepRequestingProgress sends from now until the stream or the test ends. Nothing else may send meanwhile.
func (w rawWatch) keepRequestingProgress() {
	go func() {
		for w.requestProgress() == nil {
			time.Sleep(2 * time.Millisecond)
		}
	}()
}

func everythingFrom(revision int64) *pb.WatchCreateRequest {
	return &pb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: revision}
}

// describe gives "put key=value@revision" or "delete key@revision", and then " was value" for a prev_kv.
func describe(event *mvccpb.Event) string {
	text := fmt.Sprintf("put %s=%s@%d", event.Kv.Key, event.Kv.Value, event.Kv.ModRevision)
	if event.Type == mvccpb.Event_DELETE {
		text = fmt.Sprintf("delete %s@%d", event.Kv.Key, event.Kv.ModRevision)
	}
	if event.PrevKv != nil {
		text += " was " + string(event.PrevKv.Value)
	}
	return text
}

// requireEvents reads as many events as it is given, however they are batched.
func requireEvents(t testing.TB, watch clientv3.WatchChan, want ...string) {
	t.Helper()
	var got []string
	for len(got) < len(want) {
		response := receive(t, watch)
		require.NoError(t, response.Err())
		for _, event := range response.Events {
			got = append(got, describe(event))
		}
	}
	require.Equal(t, want, got)
}

func TestWatchHistoryThenLive(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	writer, reader := c.Leader().Client(), c.Follower().Client()
	put(t, writer, "a/1", "x")
	put(t, writer, "a/1", "y")
	put(t, writer, "b", "z")
	watch := func(key string, options ...clientv3.OpOption) clientv3.WatchChan {
		return reader.Watch(ctx, key, append(options, clientv3.WithRev(2))...)
	}
	single := watch("b")
	prefix := watch("a/", clientv3.WithPrefix(), clientv3.WithPrevKV())
	bounded := watch("a/2", clientv3.WithRange("b"))
	deletes := watch("a", clientv3.WithFromKey(), clientv3.WithFilterPut())
	puts := watch("a/1", clientv3.WithFilterDelete())
	put(t, writer, "a/2", "w")
	must(writer.Delete(ctx, "", clientv3.WithPrefix()))(t)
	put(t, writer, "a/1", "new")

	requireEvents(t, single, "put b=z@4", "delete b@6")
	requireEvents(t, prefix, "put a/1=x@2", "put a/1=y@3 was x", "put a/2=w@5", "delete a/1@6 was y", "delete a/2@6 was w", "put a/1=new@7")
	requireEvents(t, bounded, "put a/2=w@5", "delete a/2@6")
	requireEvents(t, deletes, "delete a/1@6", "delete a/2@6", "delete b@6")
	requireEvents(t, puts, "put a/1=x@2", "put a/1=y@3", "put a/1=new@7")
}

func TestWatchIDsAndRefusals(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	w := openWatch(ctx, t, m)
	key := []byte("k")
	require.EqualValues(t, 0, w.create(&pb.WatchCreateRequest{Key: key}).WatchId)
	require.EqualValues(t, 1, w.create(&pb.WatchCreateRequest{Key: key, WatchId: 1}).WatchId)
	require.EqualValues(t, 2, w.create(&pb.WatchCreateRequest{Key: key}).WatchId)
	for reason, create := range map[string]*pb.WatchCreateRequest{
		"mvcc: duplicate watch ID provided on the WatchStream": {Key: key, WatchId: 1},
		"mvcc: watcher range is empty":                         {Key: key, RangeEnd: key},
		compactedText:                                          {Key: key, StartRevision: -1},
	} {
		refusal := w.create(create)
		requireProto(t, &pb.WatchResponse{Header: refusal.Header, WatchId: -1, Created: true, Canceled: true, CancelReason: reason}, refusal)
	}
	w.cancel(404)
	for _, id := range []int64{0, 2} {
		w.cancel(id)
		answer := w.next()
		requireProto(t, &pb.WatchResponse{Header: answer.Header, WatchId: id, Canceled: true}, answer)
	}

	require.NoError(t, w.CloseSend())
	for range 2 {
		revision := put(t, m.Client(), "k", "v")
		response := w.next()
		require.EqualValues(t, 1, response.WatchId, "a half-closed stream keeps its watchers")
		require.Equal(t, revision, response.Header.Revision)
	}
}

func TestWatchFragments(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	const keys = 6
	for i := range keys {
		put(t, client, fmt.Sprint("k", i), strings.Repeat("v", 900<<10))
	}
	whole, pieces := openWatch(ctx, t, m), openWatch(ctx, t, m)
	create := everythingFrom(0)
	create.PrevKv = true
	whole.create(create)
	create.Fragment = true
	pieces.create(create)
	reassembled := client.Watch(ctx, "k", clientv3.WithPrefix(), clientv3.WithPrevKV(), clientv3.WithFragment(), clientv3.WithCreatedNotify())
	require.True(t, receive(t, reassembled).Created)

	must(client.Delete(ctx, "k", clientv3.WithPrefix()))(t)
	require.Equal(t, keys, len(whole.next().Events))
	require.Equal(t, keys, len(receive(t, reassembled).Events))
	for sent := 2; sent <= keys; sent += 2 {
		piece := pieces.next()
		require.Equal(t, 2, len(piece.Events), "two of these fit in 2 MiB")
		require.Equal(t, sent < keys, piece.Fragment)
	}
}

func TestWatchProgress(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--watch-progress-notify-interval=100ms")
	client := m.Client()
	notified := client.Watch(ctx, "quiet", clientv3.WithProgressNotify())
	asking := openWatch(ctx, t, m)
	asking.create(&pb.WatchCreateRequest{Key: []byte("quiet")})
	revision := put(t, client, "other", "v")
	for seen := int64(0); seen < revision; {
		response := receive(t, notified)
		require.True(t, response.IsProgressNotify())
		seen = response.Header.Revision
	}

	require.NoError(t, asking.requestProgress())
	answer := asking.next()
	requireProto(t, &pb.WatchResponse{Header: answer.Header, WatchId: -1}, answer)
	require.Equal(t, revision, answer.Header.Revision)
}

func TestWatchCompacted(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	client := m.Client()
	put(t, client, "k", "1")
	revision := must(client.Delete(ctx, "k"))(t).Header.Revision
	put(t, client, "k", "2")
	must(client.Compact(ctx, revision, clientv3.WithCompactPhysical()))(t)

	tooOld := receive(t, client.Watch(ctx, "k", clientv3.WithRev(revision-1)))
	require.Equal(t, rpctypes.ErrCompacted, tooOld.Err())
	require.Equal(t, revision, tooOld.CompactRevision)
	requireEvents(t, client.Watch(ctx, "k", clientv3.WithRev(revision), clientv3.WithPrevKV()), "delete k@3", "put k=2@4")

	w := openWatch(ctx, t, m)
	require.False(t, w.create(everythingFrom(1)).Canceled)
	cancelled := w.next()
	requireProto(t, &pb.WatchResponse{Header: cancelled.Header, Canceled: true, CompactRevision: revision}, cancelled)
}

func TestWatchLongHistoryKeepsRevisionsWhole(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	keys := putMany(t, m.Client(), "k", 5000, strings.Repeat("v", 500))
	w := openWatch(ctx, t, m)
	w.create(everythingFrom(1))
	for seen := 0; seen < len(keys); {
		for _, event := range w.next().Events {
			require.Equal(t, keys[seen], string(event.Kv.Key))
			seen++
		}
		require.Zero(t, seen%100, "a response ends inside a revision")
	}
}

func TestWatchResumesOnAnotherMember(t *testing.T) {
	ctx := begin(t)
	c := harness.Start(t, 3)
	// One watch for each member, since a client spreads its streams over them.
	client := c.Client()
	var watches []clientv3.WatchChan
	for range c.Members {
		watcher := clientv3.NewWatcher(client)
		defer watcher.Close()
		watches = append(watches, watcher.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(2)))
	}
	load := harness.StartLoad(t, c.Client())
	for _, end := range []func(*harness.Member){(*harness.Member).Kill, (*harness.Member).Stop} {
		load.Advance(50)
		end(c.Leader())
		load.Advance(50)
		c.Start()
	}
	load.Stop()
	last := putEventually(t, client, "last", "v")
	for _, watch := range watches {
		for next := int64(2); next <= last; {
			response := receive(t, watch)
			require.NoError(t, response.Err())
			next = requireConsecutive(t, next, response.Events)
		}
	}
}

// requireConsecutive is for writes of one key each. It returns the revision that must come next.
func requireConsecutive(t testing.TB, next int64, events []*mvccpb.Event) int64 {
	t.Helper()
	for _, event := range events {
		require.Equal(t, next, event.Kv.ModRevision, "an event was lost or repeated")
		next++
	}
	return next
}
