package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// replay watches from the first revision, until it has had every version that fill wrote with the same flags.
// Each of --clients watches one key, or with --prefix all of them.
func replay(o options, conns []*clientv3.Client) (report, error) {
	// The client ends each watch with a request of its own when ctx ends, so that is left to the process's exit.
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(patience, cancel)
	return timed(o.command, o.clients, func(_ context.Context, number int) ([]time.Duration, error) {
		w := window{options: o, client: conns[number%len(conns)], end: o.total}
		key, flags := o.keyPrefix, []clientv3.OpOption{clientv3.WithRev(1), clientv3.WithPrefix()}
		if !o.prefix {
			w.first = number * o.total / o.clients
			w.end, key, flags = w.first+1, o.bulkKey(w.first), flags[:1]
		}
		began := time.Now()
		err := w.checkHistory(w.client.Watch(ctx, key, flags...))
		return []time.Duration{time.Since(began)}, err
	})
}

// checkHistory reads a watch until it has had each version of each key in the window, once and in order.
func (w window) checkHistory(watch clientv3.WatchChan) error {
	versions, revision := make([]int, w.end-w.first), int64(0)
	for left := len(versions) * w.passes; left > 0; {
		response, open := <-watch
		if !open || response.Canceled {
			return errors.Join(errors.New("the watch ended early"), response.Err())
		}
		for _, event := range response.Events {
			index := w.bulkIndex(event.Kv.Key)
			if event.Type != mvccpb.PUT || index < w.first || index >= w.end || event.Kv.ModRevision < revision {
				return fmt.Errorf("wrong answer: an event of %s is out of place", event.Kv.Key)
			}
			versions[index-w.first]++
			if !isVersion(&w.options, index, versions[index-w.first], event.Kv) {
				return fmt.Errorf("wrong answer: an event of %s is not its next version", event.Kv.Key)
			}
			revision, left = event.Kv.ModRevision, left-1
		}
	}
	return nil
}
