package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const pacedPrefix = "paced/"

// awaitPuts reads a watch until it has had the event of each put, and returns their arrivals in the order of puts.
func awaitPuts(watch clientv3.WatchChan, puts []watchedPut) ([]arrival, error) {
	arrivals := make([]arrival, len(puts))
	var revision int64
	for left := len(puts); left > 0; {
		response, open := <-watch
		if !open || response.Canceled {
			return nil, errors.Join(fmt.Errorf("%d events never came", left), response.Err())
		}
		now := time.Now()
		for _, event := range response.Events {
			index, err := strconv.Atoi(strings.TrimPrefix(string(event.Kv.Key), pacedPrefix))
			switch {
			case err != nil || index < 0 || index >= len(puts) || !arrivals[index].at.IsZero():
				return nil, fmt.Errorf("wrong answer: %s came twice, or was never put", event.Kv.Key)
			case event.Type != mvccpb.PUT || string(event.Kv.Value) != puts[index].value:
				return nil, fmt.Errorf("wrong answer: the event of %s is not its put", event.Kv.Key)
			case event.Kv.ModRevision <= revision:
				return nil, errors.New("wrong answer: events are out of order")
			}
			revision = event.Kv.ModRevision
			arrivals[index] = arrival{index, revision, now}
			left--
		}
	}
	return arrivals, nil
}

// putAtRate sends each put at its moment, whether or not earlier puts are answered. It stops at the first failure.
func putAtRate(ctx context.Context, client *clientv3.Client, puts []watchedPut, rate int) ([]time.Duration, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var group sync.WaitGroup
	times, began := make([]time.Duration, len(puts)), time.Now()
	for i := 0; i < len(puts) && ctx.Err() == nil; i++ {
		time.Sleep(time.Until(began.Add(time.Duration(i) * time.Second / time.Duration(rate))))
		group.Go(func() {
			put := &puts[i]
			put.sent = time.Now()
			response, err := client.Put(ctx, put.key, put.value)
			if err != nil {
				fail(err)
				return
			}
			times[i], put.revision = time.Since(put.sent), response.Header.Revision
		})
	}
	group.Wait()
	return times, context.Cause(ctx)
}

// watchMembers watches one prefix on each connection, and puts --total keys under it at --rate, through the first.
// Its series are "put", and "slowest-event", from the sending of a put until the last watch has its event.
func watchMembers(o options, conns []*clientv3.Client) (report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(o.total/o.rate)*time.Second+patience)
	defer cancel()
	random, buffer, puts := newRandomBytes(), make([]byte, o.valSize), make([]watchedPut, o.total)
	for i := range puts {
		random.Read(buffer)
		puts[i] = watchedPut{key: fmt.Sprint(pacedPrefix, i), value: string(buffer)}
	}

	var listeners sync.WaitGroup
	arrivals, failures := make([][]arrival, len(conns)), make([]error, len(conns))
	for i, client := range conns {
		watch := client.Watch(ctx, pacedPrefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		if response := <-watch; !response.Created || response.Canceled {
			return report{}, errors.Join(errors.New("a watch was not confirmed"), response.Err())
		}
		listeners.Go(func() { arrivals[i], failures[i] = awaitPuts(watch, puts) })
	}
	began := time.Now()
	times, err := putAtRate(ctx, conns[0], puts, o.rate)
	if err != nil {
		return report{}, err
	}
	listeners.Wait()
	elapsed := time.Since(began)
	if err := errors.Join(failures...); err != nil {
		return report{}, err
	}

	slowest := make([]time.Duration, len(puts))
	for _, ofWatch := range arrivals {
		for i, event := range ofWatch {
			if event.revision != puts[i].revision {
				return report{}, errors.New("wrong answer: an event does not have the revision of its put")
			}
			slowest[i] = max(slowest[i], event.at.Sub(puts[i].sent))
		}
	}
	r := newReport("put", successes(times, elapsed))
	r.Command, r.Series["slowest-event"] = o.command, successes(slowest, elapsed)
	return r, nil
}
