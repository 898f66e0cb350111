package blackbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	progressInterval = 100 * time.Millisecond // On average.
	watchLifeMax     = 10 * time.Second
	recorderLife     = time.Second // Short, since its member may be cut off.
)

func (t *traffic) batchOf(revision int64, events []*mvccpb.Event) Batch {
	batch := Batch{Time: t.now()}
	if len(events) == 0 {
		batch.Progress = revision
	}
	for _, event := range events {
		converted := Event{keyValueOf(event.Kv), keyValueOf(event.PrevKv)}
		if converted.deletes() != (event.Type == mvccpb.DELETE) {
			t.complain(fmt.Errorf("an event has the wrong type: %v", event))
		}
		batch.Events = append(batch.Events, converted)
	}
	return batch
}

func (t *traffic) complain(problem error) {
	t.locked(func() { t.problems = append(t.problems, problem) })
}

func (t *traffic) keep(watch *Watch) {
	if len(watch.Batches) > 0 || watch.Compacted != 0 {
		t.locked(func() { t.history.Watches = append(t.history.Watches, *watch) })
	}
}

// recordAWhile extends the log from one member, through the official client's watch, which resumes by itself.
func (t *traffic) recordAWhile(ctx context.Context, random *rand.Rand) {
	ctx, cancel := context.WithTimeout(ctx, recorderLife)
	defer cancel()
	at := t.anyone(random)
	watch := Watch{Member: at.name, Prefix: root, Start: t.recorded() + 1}
	defer t.keep(&watch)
	for response := range at.client.Watch(ctx, root, clientv3.WithPrefix(), clientv3.WithRev(watch.Start), clientv3.WithPrevKV()) {
		watch.Compacted = response.CompactRevision
		if len(response.Events) > 0 {
			batch := t.batchOf(0, response.Events)
			watch.Batches = append(watch.Batches, batch)
			t.locked(func() { t.extendLog(batch.Events) })
		}
	}
	<-ctx.Done()
}

func (t *traffic) extendLog(events []Event) {
	for i, event := range events {
		if i == 0 || event.Modified != events[i-1].Modified {
			t.history.Log = append(t.history.Log, nil)
		}
		last := &t.history.Log[len(t.history.Log)-1]
		*last = append(*last, event)
		if t.modified[event.Key] = event.Modified; event.deletes() {
			delete(t.modified, event.Key)
		}
	}
}

// watchAWhile watches from now, the past or the near future, and keeps asking for progress.
func (t *traffic) watchAWhile(ctx context.Context, random *rand.Rand, at *endpoint) {
	sleep(ctx, progressInterval)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(random.Int64N(int64(watchLifeMax))))
	defer cancel()
	prefix := pick(random, []string{root, root, groups[0], groups[1] + "0", leasePrefix})
	start := pick(random, []int64{0, max(firstRevision, t.recorded()-random.Int64N(200)), t.recorded() + random.Int64N(10)})
	t.watch(ctx, at, prefix, start, 0)
}

// watch records a bare stream, so that nothing the server sends is tidied away. It returns nil once the watch
// has reported progress to the revision until, if that is not 0.
func (t *traffic) watch(ctx context.Context, at *endpoint, prefix string, start, until int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := pb.NewWatchClient(at.client.ActiveConnection()).Watch(ctx)
	if err != nil {
		return err
	}
	stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), StartRevision: start, PrevKv: true,
	}}})
	watch := Watch{Member: at.name, Prefix: prefix, Start: start}
	defer t.keep(&watch)
	for {
		response, err := stream.Recv()
		switch {
		case err != nil:
			return err
		case response.Canceled:
			if watch.Compacted = response.CompactRevision; watch.Compacted == 0 {
				t.complain(fmt.Errorf("%s cancelled a watch: %v", at.name, response))
			}
			return fmt.Errorf("cancelled: %v", response)
		case response.Created:
			if start == 0 {
				watch.Start = response.Header.GetRevision() + 1
			}
			go askForProgress(ctx, stream)
		default:
			batch := t.batchOf(response.Header.GetRevision(), response.Events)
			watch.Batches = append(watch.Batches, batch)
			if until != 0 && batch.Progress >= until {
				return nil
			}
		}
	}
}

// askForProgress asks at once, while the watch may still be catching up, and then at odd moments.
func askForProgress(ctx context.Context, stream pb.Watch_WatchClient) {
	request := &pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}
	for ctx.Err() == nil && stream.Send(request) == nil {
		sleep(ctx, rand.N(2*progressInterval))
	}
}
