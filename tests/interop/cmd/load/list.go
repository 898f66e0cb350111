package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// disturb changes what fill wrote: in turn it overwrites a key, adds one among the others, and deletes one.
func disturb(ctx context.Context, o options, client *clientv3.Client, turn int) error {
	key, value := o.bulkKey(rand.IntN(o.total)), make([]byte, o.valSize)
	newRandomBytes().Read(value)
	writes := []clientv3.Op{clientv3.OpPut(key, string(value)), clientv3.OpPut(key+"+", string(value)), clientv3.OpDelete(key)}
	_, err := client.Do(ctx, writes[turn%len(writes)])
	return err
}

// readPages reads the keys that fill wrote from first up to end, as of one revision: that of its first page, if it
// is given 0. As in Kubernetes, a page begins just after the last key of the one before.
func readPages(ctx context.Context, o options, client *clientv3.Client, first, end int, revision *int64) (times []time.Duration, err error) {
	for next := first; next < end; {
		from := o.keyPrefix
		if next > 0 {
			from = o.bulkKey(next-1) + "\x00"
		}
		began := time.Now()
		page, err := client.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(o.keyPrefix)),
			clientv3.WithLimit(int64(o.pageSize)), clientv3.WithRev(*revision))
		if err != nil {
			return nil, err
		}
		times, *revision = append(times, time.Since(began)), cmp.Or(*revision, page.Header.Revision)
		if err := checkPage(o, next, page); err != nil {
			return nil, err
		}
		next += len(page.Kvs)
	}
	return times, nil
}

// list reads and checks what fill wrote, in pages, while the last connection writes among those keys.
func list(o options, conns []*clientv3.Client) (report, error) {
	// With so small a heap, Go would collect garbage every few pages, and that would be much of the time.
	debug.SetGCPercent(1000)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	first, err := conns[0].Get(ctx, o.bulkKey(0))
	if err != nil {
		return report{}, err
	}
	// Even the first page is of the past.
	writer, writes := conns[len(conns)-1], 1
	if err := disturb(ctx, o, writer, 0); err != nil {
		return report{}, fmt.Errorf("writing: %w", err)
	}
	stop, stopped := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for ; err == nil; writes++ {
			select {
			case <-stop:
				stopped <- nil
				return
			case <-time.After(steadyPause):
				err = disturb(ctx, o, writer, writes)
			}
		}
		stopped <- fmt.Errorf("writing: %w", err)
	}()
	r, err := timed(o.command, 1, func(ctx context.Context, _ int) ([]time.Duration, error) {
		return readPages(ctx, o, conns[0], 0, o.total, &first.Header.Revision)
	})
	close(stop)
	err = errors.Join(err, <-stopped)
	r.Facts = map[string]int{"writes": writes}
	return r, err
}
