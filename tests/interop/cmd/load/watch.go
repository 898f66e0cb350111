package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// watchRun is a number of watches and the puts that they are to see. Both take the watched keys in turn.
type watchRun struct {
	options
	watches []clientv3.WatchChan
	puts    []watchedPut
}

type watchedPut struct {
	key, value string
	sent       time.Time
	revision   int64
}

func (w *watchRun) watchedKey(turn int) string {
	return fmt.Sprintf("%0*x", w.keySize, turn%w.watchedKeys)
}

// create opens the streams. The watches last as long as ctx.
func (w *watchRun) create(ctx context.Context, conns []*clientv3.Client) (report, error) {
	flags := []clientv3.OpOption{clientv3.WithCreatedNotify()}
	if w.prefix {
		flags = append(flags, clientv3.WithPrefix())
	}
	w.watches = make([]clientv3.WatchChan, w.streams*w.watchesPerStream)
	return timed("watch-create", w.streams, func(_ context.Context, number int) (times []time.Duration, err error) {
		stream := clientv3.NewWatcher(conns[number%len(conns)])
		for turn := number * w.watchesPerStream; len(times) < w.watchesPerStream; turn++ {
			began := time.Now()
			w.watches[turn] = stream.Watch(ctx, w.watchedKey(turn), flags...)
			if response := <-w.watches[turn]; !response.Created || response.Canceled {
				return nil, errors.Join(errors.New("a watch was not confirmed"), response.Err())
			}
			times = append(times, time.Since(began))
		}
		return times, nil
	})
}

func (w *watchRun) planPuts() {
	random, buffer := newRandomBytes(), make([]byte, w.valSize)
	w.puts = make([]watchedPut, w.total)
	for i := range w.puts {
		random.Read(buffer)
		w.puts[i] = watchedPut{key: w.watchedKey(i), value: string(buffer)}
		if w.prefix {
			w.puts[i].key += fmt.Sprint("/", i)
		}
	}
}

// put makes the puts one after another, so that their order is known.
func (w *watchRun) put(ctx context.Context, client *clientv3.Client) (times []time.Duration, err error) {
	for i := range w.puts {
		put := &w.puts[i]
		put.sent = time.Now()
		response, err := client.Put(ctx, put.key, put.value)
		if err != nil {
			return nil, err
		}
		times, put.revision = append(times, time.Since(put.sent)), response.Header.Revision
	}
	return times, nil
}

// An arrival is the event of the put with this index.
type arrival struct {
	put      int
	revision int64
	at       time.Time
}

// listen reads one watch until it has had an event for each put to its key.
func (w *watchRun) listen(turn int) (arrivals []arrival, err error) {
	for next := turn % w.watchedKeys; next < w.total; {
		response, open := <-w.watches[turn]
		if !open || response.Canceled {
			return nil, errors.Join(errors.New("the event never came"), response.Err())
		}
		now := time.Now()
		for _, event := range response.Events {
			if next >= w.total || event.Type != mvccpb.PUT || string(event.Kv.Key) != w.puts[next].key ||
				string(event.Kv.Value) != w.puts[next].value {
				return nil, errors.New("wrong answer: an event is not that of the next put")
			}
			arrivals = append(arrivals, arrival{next, event.Kv.ModRevision, now})
			next += w.watchedKeys
		}
	}
	return arrivals, nil
}

// hold lets another program measure the server between the phases.
func hold(path string) error {
	err := touch(path)
	for ; err == nil; time.Sleep(5 * time.Millisecond) {
		_, err = os.Stat(path)
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
	}
	return err
}

// watch creates the watches, then puts to the watched keys from one client. Each watch must get each put to its
// key once, in order, with the value and the revision of that put.
func watch(o options, conns []*clientv3.Client) (report, error) {
	if o.clients > 1 {
		return report{}, errors.New("watch puts from one client")
	}
	// The client ends each watch with a request of its own when ctx ends, so that is left to the process's exit.
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(patience, cancel)
	w := &watchRun{options: o}
	r, err := w.create(ctx, conns)
	if err != nil {
		return r, err
	}
	w.planPuts()
	if err := hold(o.holdFile); err != nil {
		return r, err
	}

	var listeners sync.WaitGroup
	arrivals, failures := make([][]arrival, len(w.watches)), make([]error, len(w.watches))
	for turn := range w.watches {
		if turn%o.watchedKeys < o.total {
			listeners.Go(func() { arrivals[turn], failures[turn] = w.listen(turn) })
		}
	}
	began := time.Now()
	times, err := w.put(ctx, conns[0])
	if err != nil {
		return r, err
	}
	r.Command, r.Series["put"] = o.command, successes(times, time.Since(began))
	listeners.Wait()
	elapsed := time.Since(began)

	var latencies []time.Duration
	for turn, some := range arrivals {
		if failures[turn] != nil {
			return r, failures[turn]
		}
		for _, event := range some {
			if event.revision != w.puts[event.put].revision {
				return r, errors.New("wrong answer: an event does not have the revision of its put")
			}
			latencies = append(latencies, event.at.Sub(w.puts[event.put].sent))
		}
		select {
		case <-w.watches[turn]:
			return r, errors.New("wrong answer: a watch got more than the puts to its key")
		default:
		}
	}
	r.Series["watch-event"] = successes(latencies, elapsed)
	return r, nil
}
