package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// retries counts the refusals of a cluster that is overloaded or has no leader, by error.
type retries struct {
	mutex  sync.Mutex
	counts map[string]int
}

func isTransient(err error) bool {
	var known rpctypes.EtcdError
	return errors.Is(err, rpctypes.ErrTooManyRequests) || status.Code(err) == codes.Unavailable ||
		(errors.As(err, &known) && known.Code() == codes.Unavailable)
}

// time repeats a request until it succeeds or fails for good, and returns the time since its first attempt.
func (r *retries) time(ctx context.Context, request func(context.Context) error) (time.Duration, error) {
	for began := time.Now(); ; time.Sleep(steadyPause) {
		err := request(ctx)
		if !isTransient(err) || ctx.Err() != nil {
			return time.Since(began), err
		}
		r.mutex.Lock()
		if r.counts == nil {
			r.counts = map[string]int{}
		}
		r.counts[err.Error()]++
		r.mutex.Unlock()
	}
}

func (r *retries) notes() []string { return retryNotes(r.counts) }

func retryNotes(counts map[string]int) []string {
	notes := []string{}
	for text, count := range counts {
		notes = append(notes, fmt.Sprintf("%d x retried after: %s", count, text))
	}
	return notes
}

// A window is a run of the keys that fill wrote, from first up to end. Its methods each make one request and
// check the answer.
type window struct {
	options
	client       *clientv3.Client
	first, end   int
	modRevisions []int64 // Of every key that fill wrote. Only readNewest needs them.
}

// windowRequests are the values of --request.
var windowRequests = map[string]func(window, context.Context) error{
	"count":    window.readCount,
	"keys":     window.readKeys,
	"values":   window.readValues,
	"key":      window.readFirstKey,
	"newest":   window.readNewest,
	"compares": window.compareAll,
	"puts":     window.putAll,
}

// randomWindow takes --span keys at a random place, so that a server cannot just repeat its last answer.
func randomWindow(o options, client *clientv3.Client) window {
	span := min(o.span, o.total)
	first := rand.IntN(o.total - span + 1)
	return window{options: o, client: client, first: first, end: first + span}
}

// get reads the window at --revision, and checks its count.
func (w window) get(ctx context.Context, flags ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	answer, err := w.client.Get(ctx, w.bulkKey(w.first),
		append(flags, clientv3.WithRange(w.bulkKey(w.end)), clientv3.WithRev(w.revision))...)
	if err == nil && answer.Count != int64(w.end-w.first) {
		err = fmt.Errorf("wrong answer: a count of %d, not %d", answer.Count, w.end-w.first)
	}
	return answer, err
}

func (w window) readCount(ctx context.Context) error {
	_, err := w.get(ctx, clientv3.WithCountOnly())
	return err
}

func (w window) getKeys(ctx context.Context) ([]*mvccpb.KeyValue, error) {
	answer, err := w.get(ctx, clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	if len(answer.Kvs) != w.end-w.first {
		return nil, errors.New("wrong answer: a list of keys is not as long as its count")
	}
	for i, kv := range answer.Kvs {
		if string(kv.Key) != w.bulkKey(w.first+i) || len(kv.Value) > 0 {
			return nil, fmt.Errorf("wrong answer: %s is out of place, or has a value", kv.Key)
		}
	}
	return answer.Kvs, nil
}

func (w window) readKeys(ctx context.Context) error {
	_, err := w.getKeys(ctx)
	return err
}

// readValues reads the window's first --page-size keys.
func (w window) readValues(ctx context.Context) error {
	page, err := w.get(ctx, clientv3.WithLimit(int64(w.pageSize)))
	if err != nil {
		return err
	}
	w.total = w.end
	return checkPage(w.options, w.first, page)
}

// readFirstKey is a get of a single key, with no range.
func (w window) readFirstKey(ctx context.Context) error {
	answer, err := w.client.Get(ctx, w.bulkKey(w.first))
	if err == nil && (len(answer.Kvs) != 1 || !isAsFilled(w.options, w.first, answer.Kvs[0])) {
		err = errors.New("wrong answer: a key is not as it was written")
	}
	return err
}

// readNewest has the server sort the window by revision. Keys of one transaction tie, and any of them will do.
func (w window) readNewest(ctx context.Context) error {
	answer, err := w.get(ctx, clientv3.WithLastRev()...)
	if err != nil {
		return err
	}
	if len(answer.Kvs) == 1 {
		kv := answer.Kvs[0]
		if index := w.bulkIndex(kv.Key); w.first <= index && index < w.end && isAsFilled(w.options, index, kv) &&
			kv.ModRevision == slices.Max(w.modRevisions[w.first:w.end]) {
			return nil
		}
	}
	return errors.New("wrong answer: not the newest key")
}

// compareAll sends a read-only Txn of as many compares as one may have. They all differ, and hold for every key.
func (w window) compareAll(ctx context.Context) error {
	compares := make([]clientv3.Cmp, txnPutsMax)
	for i := range compares {
		compares[i] = clientv3.Compare(clientv3.Version(w.bulkKey(w.first)), "<", w.passes+1+i).WithRange(w.bulkKey(w.end))
	}
	answer, err := w.client.Txn(ctx).If(compares...).Commit()
	if err == nil && !answer.Succeeded {
		err = errors.New("wrong answer: a comparison went the wrong way")
	}
	return err
}

// putAll writes the window in one Txn.
func (w window) putAll(ctx context.Context) error {
	answer, err := w.client.Txn(ctx).Then(w.firstPuts(w.first, w.end)...).Commit()
	if err == nil && len(answer.Responses) != w.end-w.first {
		err = errors.New("wrong answer: a Txn lacks the result of a put")
	}
	return err
}

// bulkIndex is the inverse of bulkKey, or -1.
func (o *options) bulkIndex(key []byte) int {
	index, err := strconv.ParseInt(string(key[min(len(key), len(o.keyPrefix)):]), 16, 0)
	if err != nil {
		return -1
	}
	return int(index)
}

// readModRevisions reads in small windows, so that it is no heavy request itself.
func readModRevisions(o options, client *clientv3.Client) (revisions []int64, err error) {
	const step = 1000
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for first := 0; first < o.total; first += step {
		kvs, err := window{options: o, client: client, first: first, end: min(first+step, o.total)}.getKeys(ctx)
		if err != nil {
			return nil, err
		}
		for _, kv := range kvs {
			revisions = append(revisions, kv.ModRevision)
		}
	}
	return revisions, nil
}

// repeat has each client make --request, on a new window each time, until --duration is over. Requests that are
// under way then are finished.
func repeat(o options, conns []*clientv3.Client) (r report, err error) {
	request := windowRequests[o.request]
	if request == nil {
		return r, fmt.Errorf("there is no --request %q", o.request)
	}
	var modRevisions []int64
	if o.request == "newest" {
		if modRevisions, err = readModRevisions(o, conns[0]); err != nil {
			return r, err
		}
	}
	var retried retries
	deadline := time.Now().Add(o.duration)
	r, err = timed(o.command, o.clients, func(ctx context.Context, number int) (times []time.Duration, err error) {
		for len(times) == 0 || time.Now().Before(deadline) {
			w := randomWindow(o, conns[number%len(conns)])
			w.modRevisions = modRevisions
			took, err := retried.time(ctx, func(ctx context.Context) error { return request(w, ctx) })
			if err != nil {
				return nil, err
			}
			times = append(times, took)
		}
		return times, nil
	})
	r.Notes = retried.notes()
	return r, err
}
