package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	steadyPrefix = "steady/"
	// Between puts, so that the quick ones of a quiet moment do not swamp the percentiles.
	steadyPause = 5 * time.Millisecond
	// How long one put may take over all its attempts, and how long a bulk request may take.
	patience = 5 * time.Minute
)

// writer is a lone client. Every attempt has a key of its own, so its fate can be looked up afterwards.
type writer struct {
	options
	conns        []*clientv3.Client // Attempts take them in turn.
	prefix       string             // Of this run alone.
	attempts     int
	acknowledged map[string]written
	revision     int64
	retried      map[string]int // By error.
}

type written struct {
	value    string
	revision int64
}

// put tries until it succeeds.
func (w *writer) put(value string) error {
	for began := time.Now(); ; {
		w.attempts++
		key, next := fmt.Sprintf("%s%08x", w.prefix, w.attempts), time.Now().Add(w.retryAfter)
		ctx, cancel := context.WithDeadline(context.Background(), next)
		response, err := w.conns[w.attempts%len(w.conns)].Put(ctx, key, value)
		cancel()
		switch {
		case err == nil && response.Header.GetRevision() <= w.revision:
			return errors.New("wrong answer: a write did not get a new revision")
		case err == nil:
			w.revision = response.Header.Revision
			w.acknowledged[key] = written{value, w.revision}
			return nil
		case time.Since(began) > patience:
			return fmt.Errorf("no put has succeeded for %v: %w", patience, err)
		}
		w.retried[err.Error()]++
		time.Sleep(min(time.Until(next), 100*time.Millisecond))
	}
}

// verify requires that every acknowledged put is there, and that no attempt was applied twice.
func (w *writer) verify() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	stored, err := w.conns[0].Get(ctx, w.prefix, clientv3.WithPrefix())
	if err != nil {
		return fmt.Errorf("reading the puts back: %w", err)
	}
	found := 0
	for _, kv := range stored.Kvs {
		want, acknowledged := w.acknowledged[string(kv.Key)]
		if kv.Version != 1 || (acknowledged && want != written{string(kv.Value), kv.ModRevision}) {
			return fmt.Errorf("wrong answer: %s is not as it was written", kv.Key)
		}
		if acknowledged {
			found++
		}
	}
	if found != len(w.acknowledged) {
		return fmt.Errorf("wrong answer: only %d of %d acknowledged puts are there", found, len(w.acknowledged))
	}
	return nil
}

// steady puts until SIGTERM, and finishes the put that is under way then, so that a stall is never cut short.
// Its series are "put", each from its first attempt to its success, and "gap", from one success to the next.
func steady(o options, conns []*clientv3.Client) (report, error) {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	w := &writer{options: o, conns: conns, acknowledged: map[string]written{}, retried: map[string]int{}}
	w.prefix = fmt.Sprintf("%s%d/", steadyPrefix, os.Getpid())
	random, buffer := newRandomBytes(), make([]byte, o.valSize)
	put := func() error {
		random.Read(buffer)
		return w.put(string(buffer))
	}
	for range o.warmUp {
		if err := put(); err != nil {
			return report{}, err
		}
	}
	if err := touch(o.readyFile); err != nil {
		return report{}, err
	}

	var latencies, gaps []time.Duration
	began := time.Now()
	for last := began; ; time.Sleep(steadyPause) {
		sent := time.Now()
		if err := put(); err != nil {
			return report{}, err
		}
		now := time.Now()
		latencies, gaps, last = append(latencies, now.Sub(sent)), append(gaps, now.Sub(last)), now
		if len(stop) > 0 {
			break
		}
	}
	elapsed := time.Since(began)
	r := newReport("put", successes(latencies, elapsed))
	r.Command, r.Series["gap"] = o.command, successes(gaps, elapsed)
	r.Facts = map[string]int{"puts_before_stop": len(gaps) - 1}
	r.Notes = retryNotes(w.retried)
	return r, w.verify()
}
