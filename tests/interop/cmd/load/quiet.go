package main

import (
	"context"
	"errors"
	"fmt"
	"os/signal"
	"syscall"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	quietInterval = 20 * time.Millisecond
	quietPutKey   = "quiet/put"
	quietEventKey = "quiet/event"
)

// A quietClient makes small requests of five kinds on one connection. Each kind has a goroutine of its own, so a
// stall of one kind does not hide that of another.
type quietClient struct {
	window      // The page that it reads.
	watch       etcdserverpb.Watch_WatchClient
	lease       clientv3.LeaseID
	leasesLost  int
	putRevision int64
}

func (q *quietClient) newValue() string {
	value := make([]byte, q.valSize)
	newRandomBytes().Read(value)
	return string(value)
}

func (q *quietClient) put(ctx context.Context) error {
	answer, err := q.client.Put(ctx, quietPutKey, q.newValue())
	if err != nil {
		return err
	}
	if answer.Header.Revision <= q.putRevision {
		return errors.New("wrong answer: a write did not get a new revision")
	}
	q.putRevision = answer.Header.Revision
	return nil
}

func (q *quietClient) grant(ctx context.Context) error {
	answer, err := q.client.Grant(ctx, int64(q.ttl))
	if err == nil {
		q.lease = answer.ID
	}
	return err
}

// renew counts a lease that is lost, and goes on with a new lease.
func (q *quietClient) renew(ctx context.Context) error {
	if q.lease == clientv3.NoLease {
		return q.grant(ctx)
	}
	answer, err := q.client.KeepAliveOnce(ctx, q.lease)
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		q.lease, q.leasesLost = clientv3.NoLease, q.leasesLost+1
		return nil
	case err == nil && answer.TTL != int64(q.ttl):
		return errors.New("wrong answer: a renewed lease did not get its full time")
	}
	return err
}

// openWatch creates the idle watchers, and then on the same stream the watcher of quietEventKey.
func (q *quietClient) openWatch(ctx context.Context) (err error) {
	if q.watch, err = etcdserverpb.NewWatchClient(q.client.ActiveConnection()).Watch(ctx); err != nil {
		return err
	}
	return createWatchers(q.watch, q.idleWatchers+1, func(i int) *etcdserverpb.WatchCreateRequest {
		if i < q.idleWatchers {
			return prefixWatcher(idleWatcherKey(i))
		}
		return &etcdserverpb.WatchCreateRequest{Key: []byte(quietEventKey)}
	})
}

// awaitEvent puts, and waits for that put's event. Events of earlier puts whose answers were errors may come first.
func (q *quietClient) awaitEvent(ctx context.Context) error {
	value := q.newValue()
	put, err := q.client.Put(ctx, quietEventKey, value)
	if err != nil {
		return err
	}
	for {
		response, err := q.watch.Recv()
		if err != nil || response.Canceled {
			return fmt.Errorf("the watch ended: %v %s", err, response.GetCancelReason())
		}
		for _, event := range response.Events {
			switch kv := event.Kv; {
			case string(kv.Key) == quietEventKey && kv.ModRevision == put.Header.Revision && string(kv.Value) == value:
				return nil
			case string(kv.Key) != quietEventKey || kv.ModRevision >= put.Header.Revision:
				return errors.New("wrong answer: an event is not that of the next put")
			}
		}
	}
}

// quiet runs a quietClient until SIGTERM, with a series for each kind of request. Its page is all that fill wrote
// with the same flags. Each kind begins one more request after the signal, so a stall is never cut short.
func quiet(o options, conns []*clientv3.Client) (report, error) {
	stopped, release := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer release()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	q := &quietClient{window: window{options: o, client: conns[0], end: o.total}}
	kinds := []struct {
		name    string
		request func(context.Context) error
	}{{"put", q.put}, {"get", q.readFirstKey}, {"renewal", q.renew}, {"page", q.readValues}, {"event", q.awaitEvent}}
	if err := q.openWatch(ctx); err != nil {
		return report{}, err
	}
	for _, kind := range kinds { // Warms up, and takes the lease.
		if err := kind.request(ctx); err != nil {
			return report{}, fmt.Errorf("%s: %w", kind.name, err)
		}
	}
	if err := touch(o.readyFile); err != nil {
		return report{}, err
	}

	var retried retries
	waits, began := make([][]time.Duration, len(kinds)), time.Now()
	r, err := timed(o.command, len(kinds), func(ctx context.Context, i int) ([]time.Duration, error) {
		ticks := time.Tick(quietInterval)
		for last := false; !last; <-ticks {
			last = stopped.Err() != nil
			took, err := retried.time(ctx, kinds[i].request)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", kinds[i].name, err)
			}
			waits[i] = append(waits[i], took)
		}
		return waits[i], nil
	})
	for i, kind := range kinds {
		r.Series[kind.name] = successes(waits[i], time.Since(began))
	}
	r.Facts, r.Notes = map[string]int{"leases_lost": q.leasesLost}, retried.notes()
	return r, err
}
