package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const leasedPrefix = "leased/"

// awaitDeletions returns when each of the leased keys went.
func awaitDeletions(deletions clientv3.WatchChan, total int) ([]time.Time, error) {
	gone := make([]time.Time, total)
	for left := total; left > 0; {
		response, open := <-deletions
		if !open || response.Canceled {
			return nil, errors.Join(fmt.Errorf("%d keys never went", left), response.Err())
		}
		now := time.Now()
		for _, event := range response.Events {
			index, err := strconv.Atoi(strings.TrimPrefix(string(event.Kv.Key), leasedPrefix))
			if err != nil || index < 0 || index >= total || !gone[index].IsZero() {
				return nil, fmt.Errorf("wrong answer: %s went twice, or was never put", event.Kv.Key)
			}
			gone[index] = now
			left--
		}
	}
	return gone, nil
}

// grantLeases grants the leases and puts a key on each. It returns when each is due, counting from the sending of
// its grant, which is the soonest that it may expire.
func grantLeases(o options, conns []*clientv3.Client) ([]time.Time, report, error) {
	due := make([]time.Time, o.total)
	r, err := timed("grant", o.clients, func(ctx context.Context, number int) (times []time.Duration, err error) {
		client, random, value := conns[number%len(conns)], newRandomBytes(), make([]byte, o.valSize)
		for index := number; index < o.total; index += o.clients {
			began := time.Now()
			lease, err := client.Grant(ctx, int64(o.ttl))
			if err != nil {
				return nil, err
			}
			if lease.TTL != int64(o.ttl) {
				return nil, fmt.Errorf("wrong answer: a lease of %d s, not %d", lease.TTL, o.ttl)
			}
			times, due[index] = append(times, time.Since(began)), began.Add(time.Duration(o.ttl)*time.Second)
			random.Read(value)
			if _, err := client.Put(ctx, fmt.Sprint(leasedPrefix, index), string(value), clientv3.WithLease(lease.ID)); err != nil {
				return nil, err
			}
		}
		return times, nil
	})
	return due, r, err
}

func requireNothingLeased(ctx context.Context, client *clientv3.Client) error {
	keys, err := client.Get(ctx, leasedPrefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	listed, err := client.Leases(ctx)
	if err != nil {
		return err
	}
	if keys.Count > 0 || len(listed.Leases) > 0 {
		return fmt.Errorf("wrong answer: %d keys and %d leases are left", keys.Count, len(listed.Leases))
	}
	return nil
}

// leases lets --total leases run out, with a key each. Its series are "grant", and "lateness", from a lease's being
// due until a watch sees its key go. No key may go early.
func leases(o options, conns []*clientv3.Client) (report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	deletions := conns[0].Watch(ctx, leasedPrefix, clientv3.WithPrefix(), clientv3.WithFilterPut(), clientv3.WithCreatedNotify())
	if response := <-deletions; !response.Created || response.Canceled {
		return report{}, errors.Join(errors.New("the watch was not confirmed"), response.Err())
	}
	var gone []time.Time
	watched := make(chan error, 1)
	go func() {
		var err error
		gone, err = awaitDeletions(deletions, o.total)
		watched <- err
	}()
	due, r, err := grantLeases(o, conns)
	if err != nil {
		return r, err
	}
	if err := <-watched; err != nil {
		return r, err
	}

	lateness := make([]time.Duration, o.total)
	for i := range lateness {
		if lateness[i] = gone[i].Sub(due[i]); lateness[i] < 0 {
			return r, fmt.Errorf("wrong answer: %s%d went %v early", leasedPrefix, i, -lateness[i])
		}
	}
	lastGone := slices.MaxFunc(gone, time.Time.Compare)
	r.Command, r.Series["lateness"] = o.command, successes(lateness, lastGone.Sub(slices.MinFunc(due, time.Time.Compare)))
	r.Facts = map[string]int{"last_key_late_us": int(lastGone.Sub(slices.MaxFunc(due, time.Time.Compare)).Microseconds())}
	return r, requireNothingLeased(ctx, conns[0])
}
