package wide

// The scripts of the Watch service.

import (
	"bytes"
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func createWatch(stream pb.Watch_WatchClient, request *pb.WatchCreateRequest) (id int64) {
	check(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}))
	response := must(stream.Recv())
	expect(response.Created && !response.Canceled, "a created watch")
	return response.WatchId
}

// openWatch makes a stream with one watch, which lasts as long as ctx.
func (c *client) openWatch(ctx context.Context, request *pb.WatchCreateRequest) pb.Watch_WatchClient {
	stream := must(c.watch.Watch(ctx))
	createWatch(stream, request)
	return stream
}

func nextEvents(stream pb.Watch_WatchClient) []*mvccpb.Event {
	for {
		response := must(stream.Recv())
		expect(!response.Canceled, "a watch that goes on")
		if len(response.Events) > 0 {
			return response.Events
		}
	}
}

// watchCreate creates and cancels a watch on a stream that stays open.
func watchCreate(r *run) {
	keys := r.visit(r.total)
	r.measureEach(func(c *client) operation {
		stream := must(c.watch.Watch(c.ctx))
		return func(i int) {
			id := createWatch(stream, &pb.WatchCreateRequest{Key: r.key(keys[i])})
			check(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{
				CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}))
			response := must(stream.Recv())
			expect(response.Canceled && response.WatchId == id, "a cancelled watch")
		}
	})
}

// watchOpen opens a stream, creates a watch on it, and closes it.
func watchOpen(r *run) {
	keys := r.visit(r.total)
	r.measure(func(c *client, i int) {
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		c.openWatch(ctx, &pb.WatchCreateRequest{Key: r.key(keys[i])})
	})
}

// watchEvents makes a script in which each client puts its own key, and waits for the event on each of its streams.
func watchEvents(watchers band) func(*run) {
	return func(r *run) {
		count := r.pick("watchers", watchers)
		r.measureEach(func(c *client) operation {
			key, streams := r.key(c.number), make([]pb.Watch_WatchClient, count)
			for i := range streams {
				streams[i] = c.openWatch(c.ctx, &pb.WatchCreateRequest{Key: key})
			}
			return func(i int) {
				c.put(key, r.value(i))
				for _, stream := range streams {
					events := nextEvents(stream)
					expect(len(events) == 1 && events[0].Kv.ModRevision == c.revision, "an event's revision")
					expect(bytes.Equal(events[0].Kv.Value, r.value(i)), "an event's value")
				}
			}
		})
	}
}

// watchPast opens a watch that begins a hundred events ago, and reads them.
func watchPast(r *run) {
	count := r.pick("events", hundred)
	for n := range count {
		r.admin.put(r.key(n), r.value(n))
	}
	request := &pb.WatchCreateRequest{Key: []byte(r.prefix), RangeEnd: r.end(), StartRevision: r.admin.revision - int64(count) + 1}
	r.measure(func(c *client, _ int) {
		ctx, cancel := context.WithCancel(c.ctx)
		defer cancel()
		var pairs []*mvccpb.KeyValue
		for stream := c.openWatch(ctx, request); len(pairs) < count; {
			for _, event := range nextEvents(stream) {
				pairs = append(pairs, event.Kv)
			}
		}
		r.expectPairs(pairs, 0, count)
	})
}

func watchProgress(r *run) {
	r.admin.put(r.key(0), r.value(0))
	r.measureEach(func(c *client) operation {
		stream := c.openWatch(c.ctx, &pb.WatchCreateRequest{Key: r.key(0)})
		return func(int) {
			check(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}}))
			expect(must(stream.Recv()).Header.GetRevision() == r.admin.revision, "a watch's progress")
		}
	})
}
