package differential

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Events arrive in their own time, so they are compared only when a stream is settled: when a progress
// response has shown that nothing is outstanding. Servers ignore a progress request while a watcher lags, so
// it is repeated, and a late answer could then vouch for a watcher created since. Watchers of the past are
// therefore created only when a stream is opened.

const (
	watchSlots     = 3 // Streams open at a time.
	progressRepeat = 25 * time.Millisecond
	noWatcher      = -1
)

type watchStream struct {
	stream   pb.Watch_WatchClient
	cancel   context.CancelFunc
	incoming chan *pb.WatchResponse // Closed after err is set.
	err      error
	byRoot   bool

	starts    map[int64]int64 // The start revision of each watcher that the server knows.
	compacted []int64         // Watchers that wait for our cancel request.
	progress  int64           // The newest progress revision.
	log       []*pb.WatchResponse
}

func (s *session) openStream() (*watchStream, error) {
	ctx, cancel := context.WithCancel(s.ctx)
	stream, err := pb.NewWatchClient(s.conn).Watch(ctx)
	if err != nil {
		cancel()
		return nil, err
	}
	// The buffer holds a whole round, so that no watcher becomes a slow one.
	w := &watchStream{stream: stream, cancel: cancel, incoming: make(chan *pb.WatchResponse, 4*RoundSize), starts: map[int64]int64{}}
	w.byRoot = s.tokens.current != "" && s.tokens.current == s.tokens.byUser["root"]
	go func() {
		defer close(w.incoming)
		w.err = receiveAll(stream.Recv, func(response *pb.WatchResponse) {
			select {
			case w.incoming <- response:
			case <-ctx.Done():
			}
		})
	}()
	return w, nil
}

// await files responses until one satisfies done. It returns nil and no error if giveUp fires first.
func (w *watchStream) await(ctx context.Context, giveUp <-chan time.Time, done func(*pb.WatchResponse) bool) (*pb.WatchResponse, error) {
	for {
		select {
		case response, ok := <-w.incoming:
			if !ok {
				return nil, status.Errorf(codes.Unavailable, "the watch stream ended: %v", w.err)
			}
			if w.file(response); done(response) {
				return response, nil
			}
		case <-giveUp:
			return nil, nil
		case <-ctx.Done():
			return nil, status.Error(codes.DeadlineExceeded, "the watch stream is silent")
		}
	}
}

func (w *watchStream) file(response *pb.WatchResponse) {
	if response.WatchId == noWatcher && !response.Created {
		w.progress = response.GetHeader().GetRevision()
		return
	}
	if response.CompactRevision != 0 {
		w.compacted = append(w.compacted, response.WatchId)
	}
	w.log = append(w.log, unbatch(response)...)
}

// request sends a request and waits for the answer that it is due, if any.
func (w *watchStream) request(ctx context.Context, request *pb.WatchRequest) error {
	w.stream.Send(request) // await reports a failure.
	if create := request.GetCreateRequest(); create != nil {
		created, err := w.await(ctx, nil, func(r *pb.WatchResponse) bool { return r.Created })
		if err == nil && !created.Canceled {
			w.starts[created.WatchId] = create.StartRevision
		}
		return err
	}
	if cancel := request.GetCancelRequest(); cancel != nil {
		if _, known := w.starts[cancel.WatchId]; known {
			delete(w.starts, cancel.WatchId)
			_, err := w.await(ctx, nil, func(r *pb.WatchResponse) bool { return r.Canceled && r.CompactRevision == 0 })
			return err
		}
	}
	return nil
}

func cancelRequest(id int64) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}
}

// waitsForFuture reports whether a watcher starts after revision, which silences progress on its stream.
func (w *watchStream) waitsForFuture(revision int64) bool {
	for _, start := range w.starts {
		if start > revision {
			return true
		}
	}
	return false
}

// settle waits until everything up to revision has arrived, and moves the log to the outcome.
func (w *watchStream) settle(ctx context.Context, revision int64, o *outcome) (err error) {
	progress := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
	for err == nil && len(w.starts) > 0 && w.progress < revision && !w.waitsForFuture(revision) {
		if len(w.compacted) > 0 {
			id := w.compacted[0]
			w.compacted = w.compacted[1:]
			err = w.request(ctx, cancelRequest(id))
			continue
		}
		w.stream.Send(progress)
		_, err = w.await(ctx, time.After(progressRepeat), func(*pb.WatchResponse) bool {
			return w.progress >= revision || len(w.compacted) > 0
		})
	}
	if w.progress > revision {
		o.remark("progress at %d while the store is at %d", w.progress, revision)
	}
	// Only the order within each watcher is defined.
	slices.SortStableFunc(w.log, func(a, b *pb.WatchResponse) int { return cmp.Compare(a.WatchId, b.WatchId) })
	for _, response := range w.log {
		o.answers = append(o.answers, response)
	}
	w.log = nil
	return err
}

func (s *session) settleAll(ctx context.Context, o *outcome) error {
	for _, w := range s.streams {
		if w != nil {
			if err := w.settle(ctx, s.head, o); err != nil {
				return err
			}
		}
	}
	return nil
}

// settleWatches collects what every stream has delivered.
type settleWatches struct{}

func (settleWatches) play(ctx context.Context, s *session, o *outcome) error {
	o.kind, o.detail = "gRPC Watch", "(read all streams)"
	return s.settleAll(ctx, o)
}

// watchRequests sends requests on the stream in a slot, after collecting what it has delivered.
type watchRequests struct {
	slot     int
	reopen   bool // Replace the stream first. Only then may a watcher have a positive start revision.
	requests []*pb.WatchRequest
}

func (r watchRequests) play(ctx context.Context, s *session, o *outcome) (err error) {
	o.kind, o.detail = "gRPC Watch", fmt.Sprintf("(read stream %d, then send)", r.slot)
	w := s.streams[r.slot]
	if w != nil {
		if err := w.settle(ctx, s.head, o); err != nil {
			return err
		}
	}
	// A stream with a watcher of the future cannot be settled, so that watcher stays alone, here and below.
	if w == nil || r.reopen || w.waitsForFuture(s.head) {
		o.detail = fmt.Sprintf("(read and replace stream %d, then send)", r.slot)
		if w != nil {
			w.cancel()
		}
		if w, err = s.openStream(); err != nil {
			return err
		}
		s.streams[r.slot] = w
	}
	for _, request := range r.requests {
		request = resolve(s, request, o)
		if create := request.GetCreateRequest(); create != nil && len(r.requests) > 1 {
			create.StartRevision = min(create.StartRevision, s.head)
		}
		if err := w.request(ctx, request); err != nil {
			return err
		}
	}
	// A compaction's cancel response and our reply to it must not straddle a write.
	if slices.ContainsFunc(o.sent, func(m proto.Message) bool {
		start := m.(*pb.WatchRequest).GetCreateRequest().GetStartRevision()
		return start > 0 && start < s.compacted
	}) {
		return w.settle(ctx, s.head, o)
	}
	return nil
}

// jsonWatch watches a key through the gateway while it is put and deleted.
type jsonWatch struct {
	create *pb.WatchRequest
	put    *pb.PutRequest
	style  *jsonStyle
}

func (j jsonWatch) play(ctx context.Context, s *session, o *outcome) error {
	o.kind, o.detail = "JSON Watch", j.style.String()+" (then Put and DeleteRange)"
	stream, err := s.postStream(ctx, j.style, []proto.Message{resolve(s, j.create, o)}, o)
	if err != nil {
		return err
	}
	defer stream.close()
	var last *pb.WatchResponse
	receive := func() error {
		last = &pb.WatchResponse{}
		err := stream.receive(last, o)
		for _, single := range unbatch(last) {
			o.answers = append(o.answers, single)
			last = single
		}
		return err
	}
	if err := receive(); err != nil || last.Canceled {
		return err
	}
	kv := pb.NewKVClient(s.conn)
	put, err := kv.Put(ctx, resolve(s, j.put, o))
	if err != nil {
		return err
	}
	s.record(j.put, put, o)
	deleted, err := kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: j.put.Key})
	if err != nil {
		return err
	}
	s.record(nil, deleted, o)
	for err == nil && (len(last.Events) == 0 || last.Events[0].GetKv().GetModRevision() < s.head) {
		err = receive()
	}
	return err
}
