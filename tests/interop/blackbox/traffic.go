package blackbox

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// DefaultRate is in requests a second, over all clients.
	DefaultRate = 100
	// RateMin is the lowest rate at which a round can be trusted to exercise everything.
	RateMin = 30
	// Past this many operations a round goes on at no more than DefaultRate, since Porcupine's memory grows
	// with the square of their number.
	operationsAtFullRate = 30000

	clientsPerMember = 2
	burst            = 3 // Requests that a client makes without a pause.
	leaseHolders     = 2
	leaseSeconds     = 3
	requestTimeout   = 2 * time.Second

	root        = "/"
	leasePrefix = "/lease/"
)

var groups = []string{"/a/", "/b/"}

// endpoint is a member as the clients know it.
type endpoint struct {
	name    string
	client  *clientv3.Client
	life    atomic.Int64 // Raised before each start.
	written atomic.Int64 // Writes that it has answered.
}

// crew is some goroutines that stop together.
type crew struct {
	ctx    context.Context
	cancel func()
	done   sync.WaitGroup
}

func newCrew() *crew {
	ctx, cancel := context.WithCancel(context.Background())
	return &crew{ctx: ctx, cancel: cancel}
}

// repeat calls work until stop. Each goroutine has a random stream of its own.
func (c *crew) repeat(seeds *rand.Rand, work func(context.Context, *rand.Rand)) {
	random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
	c.done.Go(func() {
		for c.ctx.Err() == nil {
			work(c.ctx, random)
		}
	})
}

func (c *crew) stop() {
	c.cancel()
	c.done.Wait()
}

func sleep(ctx context.Context, duration time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
}

func pick[T any](random *rand.Rand, choices []T) T { return choices[random.IntN(len(choices))] }

// traffic is the clients of one round, and their record.
type traffic struct {
	began                       time.Time
	rate                        int
	seats                       []atomic.Pointer[endpoint] // A new member takes the seat of the one it replaces.
	clients, watchers, recorder *crew
	unique                      atomic.Int64

	mu       sync.Mutex
	history  History
	modified map[string]int64 // The latest revision at which the recorder saw each key put.
	problems []error
}

func newTraffic(members, rate int) *traffic {
	return &traffic{
		began: time.Now(), rate: rate, seats: make([]atomic.Pointer[endpoint], members),
		clients: newCrew(), watchers: newCrew(), recorder: newCrew(), modified: map[string]int64{},
	}
}

// start needs every seat to be filled.
func (t *traffic) start(seeds *rand.Rand) {
	for id := range t.clientCount() {
		t.clients.repeat(seeds, func(ctx context.Context, random *rand.Rand) { t.runBurst(ctx, random, id) })
	}
	for i := range leaseHolders {
		t.clients.repeat(seeds, func(ctx context.Context, random *rand.Rand) { t.holdLease(ctx, random, t.clientCount()+i) })
	}
	t.clients.repeat(seeds, func(ctx context.Context, random *rand.Rand) {
		sleep(ctx, time.Duration(random.Int64N(int64(10*time.Second))))
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		t.compact(ctx, t.anyone(random), random.Int64N(100))
	})
	for seat := range t.seats {
		t.watchers.repeat(seeds, func(ctx context.Context, random *rand.Rand) { t.watchAWhile(ctx, random, t.seats[seat].Load()) })
	}
	t.recorder.repeat(seeds, t.recordAWhile)
}

func (t *traffic) stop() {
	t.clients.stop()
	t.watchers.stop()
	t.recorder.stop()
}

func (t *traffic) clientCount() int   { return clientsPerMember * len(t.seats) }
func (t *traffic) now() time.Duration { return time.Since(t.began) }

func (t *traffic) anyone(random *rand.Rand) *endpoint {
	return t.seats[random.IntN(len(t.seats))].Load()
}

func (t *traffic) locked(action func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	action()
}

// recorded is the last revision in the log.
func (t *traffic) recorded() (revision int64) {
	t.locked(func() { revision = firstRevision + int64(len(t.history.Log)) })
	return revision
}

// runBurst waits for a beat that all the clients share, so that they collide even at a low rate.
func (t *traffic) runBurst(ctx context.Context, random *rand.Rand, id int) {
	rate := t.rate
	t.locked(func() {
		if len(t.history.Operations) > operationsAtFullRate {
			rate = min(rate, DefaultRate)
		}
	})
	beat := max(time.Second*time.Duration(burst*t.clientCount())/time.Duration(rate), 1)
	sleep(ctx, beat-t.now()%beat)
	for range burst {
		if _, err := t.do(ctx, id, t.seats[id%len(t.seats)].Load(), t.invent(random)); err != nil {
			return
		}
	}
}

func (t *traffic) newValue() string { return fmt.Sprint("v", t.unique.Add(1)) }

func (t *traffic) invent(random *rand.Rand) Request {
	group := random.IntN(len(groups))
	key, otherGroup := fmt.Sprint(groups[group], random.IntN(4)), groups[1-group]
	span := pick(random, []string{key, key, otherGroup, root})
	switch n := random.IntN(100); {
	case n < 25:
		return Request{Kind: Get, Key: span}
	case n < 30:
		return Request{Kind: Get, Key: span, Revision: max(firstRevision, t.recorded()-random.Int64N(100))}
	case n < 45:
		return Request{Kind: GetLocal, Key: span}
	case n < 65:
		return Request{Kind: Put, Key: key, Value: t.newValue()}
	case n < 73:
		return Request{Kind: Delete, Key: key}
	case n < 90:
		swap := Request{Kind: Swap, Key: key, Value: t.newValue()}
		t.locked(func() { swap.Revision = t.modified[key] })
		return swap
	case n < 98:
		return Request{Kind: PutPair, Key: key, Other: fmt.Sprint(otherGroup, random.IntN(4)), Value: t.newValue()}
	default:
		return Request{Kind: Clear, Key: key, Other: otherGroup, Value: t.newValue()}
	}
}

// do makes a request and records it.
func (t *traffic) do(ctx context.Context, id int, at *endpoint, request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	op := Operation{Client: id, Member: at.name, Life: at.life.Load(), Request: request, Call: t.now()}
	response, err := send(ctx, at.client, request)
	op.Response, op.Return = response, t.now()
	if op.Life != at.life.Load() {
		op.Life = 0
	}
	if err != nil {
		op.Error = err.Error()
	} else if !request.reads() {
		at.written.Add(1)
	}
	t.locked(func() { t.history.Operations = append(t.history.Operations, op) })
	return response, err
}

// holdLease gives a new lease two keys, renews it for a while at any member, then revokes or abandons it.
func (t *traffic) holdLease(ctx context.Context, random *rand.Rand, id int) {
	var lease Lease
	call := func(request func(context.Context, *clientv3.Client) (seconds int64, err error)) bool {
		sleep(ctx, 400*time.Millisecond)
		ctx, cancel := context.WithTimeout(ctx, requestTimeout/2)
		defer cancel()
		sent := t.now()
		seconds, err := request(ctx, t.anyone(random).client)
		if err == nil && seconds > 0 {
			lease.Until = sent + time.Duration(seconds)*time.Second
		}
		return err == nil
	}
	granted := call(func(ctx context.Context, client *clientv3.Client) (int64, error) {
		response, err := client.Grant(ctx, leaseSeconds)
		if err != nil {
			return 0, err
		}
		lease.ID = int64(response.ID)
		return response.TTL, nil
	})
	if !granted {
		return
	}
	defer t.locked(func() { t.history.Leases = append(t.history.Leases, lease) })
	prefix := fmt.Sprintf("%s%x/", leasePrefix, lease.ID)
	t.do(ctx, id, t.anyone(random), Request{Kind: PutPair, Key: prefix + "0", Other: prefix + "1", Value: t.newValue(), Lease: lease.ID})
	for range random.IntN(20) {
		call(func(ctx context.Context, client *clientv3.Client) (int64, error) {
			response, err := client.KeepAliveOnce(ctx, clientv3.LeaseID(lease.ID))
			if err != nil {
				return 0, err
			}
			return response.TTL, nil
		})
	}
	if random.IntN(3) == 0 {
		call(func(ctx context.Context, client *clientv3.Client) (int64, error) {
			lease.Revoked = t.now()
			_, err := client.Revoke(ctx, clientv3.LeaseID(lease.ID))
			return 0, err
		})
	}
}

// compact stays at or behind the recorder, so that the log is whole.
func (t *traffic) compact(ctx context.Context, at *endpoint, keep int64, options ...clientv3.CompactOption) error {
	revision := max(firstRevision, t.recorded()-keep)
	t.locked(func() { t.history.Compacted = max(t.history.Compacted, revision) })
	_, err := at.client.Compact(ctx, revision, options...)
	return err
}
