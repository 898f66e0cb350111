package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// The requests of a second, as from a cluster of a few thousand nodes.
const (
	updatesPerSecond = 300
	getsPerSecond    = 150
	eventsPerSecond  = 50
	mixPerSecond     = updatesPerSecond + getsPerSecond + eventsPerSecond

	staleUpdateEvery = 20
	hotObjectEvery   = 20 // These objects get hotShare of the requests.
	hotShare         = 0.8
	mixInFlightMax   = 2000
	eventTTLSeconds  = 10
	leaseReuse       = 2 * time.Second
	// Each is shortened so that even a short run has several.
	listInterval    = 5 * time.Second
	compactInterval = 10 * time.Second
)

// A mix is the load of API servers, one for each connection.
type mix struct {
	conns   []*clientv3.Client
	objects []*object
	mirrors [][]*mirror // For each connection: the resources, then the events.
	began   time.Time
	length  time.Duration
	rate    float64 // Of small requests, a second.

	listing   sync.RWMutex // Keeps a compaction from overtaking a list.
	compacted int64
	lastSeen  int64 // The store's revision at the last compaction.

	leasing  sync.Mutex
	lease    clientv3.LeaseID
	granted  time.Time
	expiries map[string]time.Time // Of events, by key.

	mutex    sync.Mutex
	times    map[string][]time.Duration // By series.
	failures map[string][]error
}

func newMix(ctx context.Context, o options, conns []*clientv3.Client) (*mix, error) {
	m := &mix{conns: conns, objects: newObjects(o.keySpaceSize), length: o.duration, rate: float64(max(o.haste, 1) * mixPerSecond),
		expiries: map[string]time.Time{},
		times:    map[string][]time.Duration{}, failures: map[string][]error{}}
	now, err := conns[0].Get(ctx, eventPrefix)
	if err != nil {
		return nil, err
	}
	m.lastSeen = now.Header.Revision
	for _, client := range conns {
		var mirrors []*mirror
		for _, prefix := range append(resources, eventPrefix) {
			next, err := newMirror(ctx, client, prefix, m.lastSeen)
			if err != nil {
				return nil, err
			}
			mirrors = append(mirrors, next)
		}
		m.mirrors = append(m.mirrors, mirrors)
	}
	for i, object := range m.objects {
		if object.revision = m.mirrors[0][i%len(resources)].revisions[object.key]; object.revision == 0 {
			return nil, fmt.Errorf("there is no %s; run seed-objects with the same --key-space-size", object.key)
		}
	}
	return m, nil
}

// measure files a request under each of the named series.
func (m *mix) measure(request func() error, names ...string) {
	began := time.Now()
	err := request()
	took := time.Since(began)
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, name := range names {
		m.times[name], m.failures[name] = append(m.times[name], took), append(m.failures[name], err)
	}
}

// leaseFor returns the newest lease, or a new one if that is not recent.
func (m *mix) leaseFor(ctx context.Context, client *clientv3.Client, key string) (lease clientv3.LeaseID, err error) {
	m.leasing.Lock()
	defer m.leasing.Unlock()
	if time.Since(m.granted) > leaseReuse {
		m.measure(func() error {
			var answer *clientv3.LeaseGrantResponse
			if answer, err = client.Grant(ctx, eventTTLSeconds); err == nil {
				m.lease, m.granted = answer.ID, time.Now()
			}
			return err
		}, "grant")
	}
	m.expiries[key] = m.granted.Add(eventTTLSeconds * time.Second)
	return m.lease, err
}

func (m *mix) createEvent(ctx context.Context, client *clientv3.Client, number int) error {
	event := object{key: fmt.Sprintf("%sdefault/event-%08x", eventPrefix, number)}
	lease, err := m.leaseFor(ctx, client, event.key)
	if err != nil {
		return err
	}
	return event.swap(ctx, client, false, clientv3.WithLease(lease))
}

// compact keeps the history since the last compaction, as Kubernetes does, and whatever a watch has yet to get.
func (m *mix) compact(ctx context.Context, client *clientv3.Client) error {
	revision := m.lastSeen
	for _, mirrors := range m.mirrors {
		for _, mirror := range mirrors {
			mirror.Lock()
			revision = min(revision, mirror.revision)
			mirror.Unlock()
		}
	}
	if revision <= m.compacted {
		return nil
	}
	m.listing.Lock()
	defer m.listing.Unlock()
	answer, err := client.Compact(ctx, revision)
	if err == nil {
		m.compacted, m.lastSeen = revision, answer.Header.Revision
	}
	return err
}

// repeat makes a request in the middle of each interval, from each connection in turn.
func (m *mix) repeat(name string, interval time.Duration, request func(client *clientv3.Client, turn int) error) {
	interval = min(interval, m.length/3)
	for turn, at := 0, interval/2; at < m.length; turn, at = turn+1, at+interval {
		time.Sleep(time.Until(m.began.Add(at)))
		m.measure(func() error { return request(m.conns[turn%len(m.conns)], turn) }, name)
	}
}

// run sends small requests at random moments, the same in every run, whether or not earlier ones are answered.
func (m *mix) run(ctx context.Context) {
	var group sync.WaitGroup
	m.began = time.Now()
	group.Go(func() {
		m.repeat("compact", compactInterval, func(client *clientv3.Client, _ int) error { return m.compact(ctx, client) })
	})
	group.Go(func() {
		m.repeat("list", listInterval, func(client *clientv3.Client, turn int) error {
			m.listing.RLock()
			defer m.listing.RUnlock()
			return listResource(ctx, client, m.objects, turn%len(resources))
		})
	})
	random, inFlight := rand.New(rand.NewPCG(1, 1)), make(chan struct{}, mixInFlightMax)
	for number, at := 0, time.Duration(0); at < m.length; number++ {
		client, among := m.conns[random.IntN(len(m.conns))], len(m.objects)
		if random.Float64() < hotShare {
			among = max(len(resources), among/hotObjectEvery)
		}
		object := m.objects[random.IntN(among)]
		name, request := "event", func() error { return m.createEvent(ctx, client, number) }
		if kind := random.IntN(mixPerSecond); kind < updatesPerSecond {
			name, request = "update", func() error { return object.swap(ctx, client, kind%staleUpdateEvery == 0) }
		} else if kind < updatesPerSecond+getsPerSecond {
			name, request = "get", func() error { return object.get(ctx, client) }
		}
		time.Sleep(time.Until(m.began.Add(at)))
		third := fmt.Sprint("third", 1+int(3*at/m.length))
		inFlight <- struct{}{}
		group.Go(func() {
			m.measure(request, name, "small", third)
			<-inFlight
		})
		at += time.Duration(random.ExpFloat64() * float64(time.Second) / m.rate)
	}
	group.Wait()
}

// verify requires that every watch has seen the last write of each object, and the end of each event whose lease
// is over. It returns the number of events that they got, and how long each put took to reach them.
func (m *mix) verify() (events int, delays []time.Duration, err error) {
	now := time.Now()
	want := make([]map[string]int64, len(resources))
	for i := range want {
		want[i] = map[string]int64{}
	}
	for i, object := range m.objects {
		want[i%len(want)][object.key] = object.revision
	}
	for _, mirrors := range m.mirrors {
		for i, mirror := range mirrors {
			what, holds := "the last update", func() bool { return maps.Equal(mirror.revisions, want[i]) }
			if i == len(resources) {
				what, holds = "each event's creation and expiry", func() bool { return m.hasEvents(mirror, now) }
			}
			err = errors.Join(err, mirror.await(what, holds))
			mirror.Lock()
			events, delays = events+mirror.events, append(delays, mirror.delays...)
			mirror.Unlock()
		}
	}
	return events, delays, err
}

func (m *mix) hasEvents(mirror *mirror, now time.Time) bool {
	for key := range mirror.revisions {
		if m.expiries[key].Before(now) {
			return false
		}
	}
	// Each that is gone was both created and deleted.
	return mirror.events == 2*len(m.expiries)-len(mirror.revisions)
}

// kubernetes runs the mix for --duration, on the objects of seed-objects.
func kubernetes(o options, conns []*clientv3.Client) (report, error) {
	if o.keySpaceSize < len(resources) {
		return report{}, fmt.Errorf("kubernetes needs a --key-space-size of at least %d", len(resources))
	}
	ctx, cancel := context.WithTimeout(context.Background(), o.duration+patience)
	defer cancel()
	m, err := newMix(ctx, o, conns)
	if err != nil {
		return report{}, err
	}
	m.run(ctx)
	elapsed := time.Since(m.began)
	r := newReport("small", summarise(nil, nil, elapsed))
	r.Command, r.Facts = o.command, map[string]int{}
	for name, times := range m.times {
		r.Series[name] = summarise(times, m.failures[name], elapsed)
		r.OK = r.OK && r.Series[name].Failed == 0
	}
	if r.OK {
		var delays []time.Duration
		r.Facts["watch_events"], delays, err = m.verify()
		r.Series["delivery"] = successes(delays, elapsed)
	}
	return r, err
}
