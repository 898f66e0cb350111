package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// idleWatcherKey lies between two of the keys that the put command writes.
func idleWatcherKey(index int) string { return fmt.Sprintf("%08x/", index) }

func prefixWatcher(prefix string) *etcdserverpb.WatchCreateRequest {
	return &etcdserverpb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix))}
}

// createIdleWatchers watches keys and prefixes in turn.
func createIdleWatchers(stream etcdserverpb.Watch_WatchClient, first, count int) error {
	return createWatchers(stream, count, func(i int) *etcdserverpb.WatchCreateRequest {
		if (first+i)%2 == 1 {
			return prefixWatcher(idleWatcherKey(first + i))
		}
		return &etcdserverpb.WatchCreateRequest{Key: []byte(idleWatcherKey(first + i))}
	})
}

// createWatchers does not wait for each watcher before it asks for the next, as the client's own Watch would.
func createWatchers(stream etcdserverpb.Watch_WatchClient, count int, request func(int) *etcdserverpb.WatchCreateRequest) error {
	go func() {
		for i := range count {
			create := request(i)
			if stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create}}) != nil {
				return // Recv says why.
			}
		}
	}()
	for range count {
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if !response.Created || response.Canceled {
			return fmt.Errorf("wrong answer: a watcher was not created: %s", response.CancelReason)
		}
	}
	return nil
}

// idleWatchers holds --total watchers that no put concerns, until SIGTERM. It then puts to the first and the last
// key of each connection's stream, and those events must be the first that the stream gets.
func idleWatchers(o options, conns []*clientv3.Client) (report, error) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	ctx, cancel := context.WithTimeout(context.Background(), 3*patience)
	defer cancel()
	each, streams := (o.total+len(conns)-1)/len(conns), make([]etcdserverpb.Watch_WatchClient, len(conns))
	r, err := timed(o.command, len(conns), func(_ context.Context, i int) (_ []time.Duration, err error) {
		began := time.Now()
		if streams[i], err = etcdserverpb.NewWatchClient(conns[i].ActiveConnection()).Watch(ctx); err == nil {
			err = createIdleWatchers(streams[i], i*each, each)
		}
		return []time.Duration{time.Since(began)}, err
	})
	if err != nil {
		return r, err
	}
	if err := touch(o.readyFile); err != nil {
		return r, err
	}
	<-stop
	for i, stream := range streams {
		for _, key := range []string{idleWatcherKey(i * each), idleWatcherKey((i+1)*each - 1)} {
			if _, err := conns[i].Put(ctx, key, ""); err != nil {
				return r, err
			}
			response, err := stream.Recv()
			if err != nil {
				return r, err
			}
			if len(response.Events) != 1 || string(response.Events[0].Kv.Key) != key {
				return r, errors.New("wrong answer: a stream's next event was not the put to its key")
			}
		}
	}
	return r, nil
}
