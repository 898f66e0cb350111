package harness

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	loadPrefix  = "load/"
	loadWriters = 4
	loadPause   = 5 * time.Millisecond // Leaves CPU for the tests that run alongside.
)

// Load writes distinct keys in the background, once each, and remembers which writes were acknowledged.
type Load struct {
	t      testing.TB
	cancel context.CancelFunc
	done   sync.WaitGroup

	mu           sync.Mutex
	acknowledged map[string]int64 // The revision of each key.
	lastError    error
}

// StartLoad begins writing through client.
func StartLoad(t testing.TB, client *clientv3.Client) *Load {
	ctx, cancel := context.WithCancel(t.Context())
	l := &Load{t: t, cancel: cancel, acknowledged: map[string]int64{}}
	for writer := range loadWriters {
		l.done.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				l.put(ctx, client, fmt.Sprintf("%s%d/%d", loadPrefix, writer, i))
				time.Sleep(loadPause)
			}
		})
	}
	t.Cleanup(l.Stop)
	return l
}

func (l *Load) put(ctx context.Context, client *clientv3.Client, key string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	response, err := client.Put(ctx, key, "value of "+key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.lastError = err
	} else {
		l.acknowledged[key] = response.Header.Revision
	}
}

func (l *Load) count() (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged), l.lastError
}

// Advance waits until n more writes have been acknowledged.
func (l *Load) Advance(n int) {
	l.t.Helper()
	start, _ := l.count()
	Eventually(l.t, "writes to go through", func(context.Context) error {
		if now, err := l.count(); now < start+n {
			return fmt.Errorf("%d of %d acknowledged; last error: %v", now-start, n, err)
		}
		return nil
	})
}

// Stop ends the writing.
func (l *Load) Stop() {
	l.cancel()
	l.done.Wait()
}

// Verify stops the load. It requires that every running member holds each acknowledged write at the
// acknowledged revision, and that no write, acknowledged or not, was applied twice.
func (l *Load) Verify(c *Cluster) {
	l.t.Helper()
	l.Stop()
	for _, m := range c.Others() {
		var stored *clientv3.GetResponse
		Eventually(l.t, "a read from "+m.Name, func(ctx context.Context) (err error) {
			stored, err = m.Client().Get(ctx, loadPrefix, clientv3.WithPrefix())
			return err
		})
		revisions := map[string]int64{}
		for _, kv := range stored.Kvs {
			if kv.Version != 1 || string(kv.Value) != "value of "+string(kv.Key) {
				l.t.Fatalf("%s holds %v for a key that was written once", m.Name, kv)
			}
			revisions[string(kv.Key)] = kv.ModRevision
		}
		for key, revision := range l.acknowledged {
			if revisions[key] != revision {
				l.t.Fatalf("%s was acknowledged at revision %d, but %s has it at %d", key, revision, m.Name, revisions[key])
			}
		}
	}
	c.Converge()
}
