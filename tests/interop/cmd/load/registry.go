package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	objectBytesMin = 1 << 10
	objectBytesMax = 10 << 10
	objectsPerPage = 500
	eventPrefix    = "/registry/events/"
)

var resources = []string{"/registry/configmaps/", "/registry/endpoints/", "/registry/minions/", "/registry/pods/"}

// An object is a key that only this program writes, so it always knows the right answer.
type object struct {
	sync.Mutex // Held for the whole of a request.
	key        string
	revision   int64
}

// newObjects deals them out to the resources in turn.
func newObjects(count int) []*object {
	objects := make([]*object, count)
	for i := range objects {
		objects[i] = &object{key: fmt.Sprintf("%sdefault/object-%08x", resources[i%len(resources)], i)}
	}
	return objects
}

func objectSeal(key []byte, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value[crc32.Size:])
}

// objectValue returns random bytes of a random size, which begin with a checksum of the key and the rest, and
// then the time.
func objectValue(key string) string {
	value := make([]byte, objectBytesMin+rand.IntN(objectBytesMax-objectBytesMin+1))
	newRandomBytes().Read(value)
	binary.LittleEndian.PutUint64(value[crc32.Size:], uint64(time.Now().UnixNano()))
	binary.LittleEndian.PutUint32(value, objectSeal([]byte(key), value))
	return string(value)
}

func isSealed(kv *mvccpb.KeyValue) bool {
	return kv != nil && len(kv.Value) >= objectBytesMin && binary.LittleEndian.Uint32(kv.Value) == objectSeal(kv.Key, kv.Value)
}

func (o *object) check(kvs []*mvccpb.KeyValue) error {
	if len(kvs) != 1 || string(kvs[0].Key) != o.key || kvs[0].ModRevision != o.revision || !isSealed(kvs[0]) {
		return errors.New("wrong answer: an object is not as it was last written")
	}
	return nil
}

func (o *object) get(ctx context.Context, client *clientv3.Client) error {
	o.Lock()
	defer o.Unlock()
	answer, err := client.Get(ctx, o.key)
	if err != nil {
		return err
	}
	return o.check(answer.Kvs)
}

// swap makes an API server's update, which also creates. A stale one must fail and return the object.
func (o *object) swap(ctx context.Context, client *clientv3.Client, stale bool, flags ...clientv3.OpOption) error {
	o.Lock()
	defer o.Unlock()
	value := objectValue(o.key)
	expected := o.revision
	if stale {
		expected--
	}
	answer, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(o.key), "=", expected)).
		Then(clientv3.OpPut(o.key, value, flags...)).Else(clientv3.OpGet(o.key)).Commit()
	switch {
	case err != nil:
		return err
	case answer.Succeeded == stale || len(answer.Responses) != 1:
		return errors.New("wrong answer: a comparison went the wrong way")
	case stale:
		return o.check(answer.Responses[0].GetResponseRange().GetKvs())
	case answer.Header.Revision <= o.revision:
		return errors.New("wrong answer: a write did not get a new revision")
	}
	o.revision = answer.Header.Revision
	return nil
}

// listResource reads the objects of one resource in pages, at one revision.
func listResource(ctx context.Context, client *clientv3.Client, objects []*object, resource int) error {
	end := clientv3.WithRange(clientv3.GetPrefixRangeEnd(resources[resource]))
	from, revision := resources[resource], int64(0)
	for next := resource; next < len(objects); {
		page, err := client.Get(ctx, from, end, clientv3.WithLimit(objectsPerPage), clientv3.WithRev(revision))
		if err != nil {
			return err
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		left := (len(objects) - next + len(resources) - 1) / len(resources)
		if page.Count != int64(left) || len(page.Kvs) != min(left, objectsPerPage) || page.More != (left > objectsPerPage) {
			return errors.New("wrong answer: a page has the wrong size or count")
		}
		for _, kv := range page.Kvs {
			if string(kv.Key) != objects[next].key || kv.ModRevision > revision || !isSealed(kv) {
				return errors.New("wrong answer: a listed object is not as it was at the list's revision")
			}
			from, next = objects[next].key+"\x00", next+len(resources)
		}
	}
	return nil
}

// seedObjects creates the --key-space-size objects that the kubernetes command works on.
func seedObjects(o options, conns []*clientv3.Client) (report, error) {
	objects := newObjects(o.keySpaceSize)
	return newReport(o.command, drive(eachClient(o, conns, func(ctx context.Context, client *clientv3.Client, i int) (time.Duration, error) {
		began := time.Now()
		err := objects[i].swap(ctx, client, false)
		return time.Since(began), err
	}), len(objects))), nil
}

// A mirror follows a prefix as an API server's watch cache does, and checks each event against the one before.
type mirror struct {
	sync.Mutex
	revisions map[string]int64 // By key.
	revision  int64
	events    int
	delays    []time.Duration // From just before each put was sent.
	err       error
}

func newMirror(ctx context.Context, client *clientv3.Client, prefix string, revision int64) (*mirror, error) {
	m := &mirror{revisions: map[string]int64{}, revision: revision}
	now, err := client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithRev(revision))
	if err != nil {
		return nil, err
	}
	for _, kv := range now.Kvs {
		m.revisions[string(kv.Key)] = kv.ModRevision
	}
	responses := client.Watch(clientv3.WithRequireLeader(ctx), prefix, clientv3.WithPrefix(), clientv3.WithPrevKV(),
		clientv3.WithProgressNotify(), clientv3.WithRev(revision+1))
	go func() {
		for response := range responses {
			m.Lock()
			if m.err == nil {
				m.err = m.take(response)
			}
			m.Unlock()
		}
	}()
	return m, nil
}

func (m *mirror) take(response clientv3.WatchResponse) error {
	for _, event := range response.Events {
		key, deleted := string(event.Kv.Key), event.Type == mvccpb.DELETE
		before, existed := m.revisions[key]
		switch {
		case event.Kv.ModRevision < m.revision || event.Kv.ModRevision <= before:
			return fmt.Errorf("wrong answer: an event of %s is out of order", key)
		case event.PrevKv.GetModRevision() != before || (existed && !isSealed(event.PrevKv)):
			return fmt.Errorf("wrong answer: the prev_kv of %s is not its last event", key)
		case deleted && existed:
			delete(m.revisions, key)
		case isSealed(event.Kv):
			m.revisions[key] = event.Kv.ModRevision
			m.delays = append(m.delays, time.Since(time.Unix(0, int64(binary.LittleEndian.Uint64(event.Kv.Value[crc32.Size:])))))
		default:
			return fmt.Errorf("wrong answer: an event of %s is not what was written", key)
		}
		m.revision = event.Kv.ModRevision
		m.events++
	}
	return response.Err()
}

// await waits until `holds` is true of the mirror.
func (m *mirror) await(what string, holds func() bool) error {
	for deadline := time.Now().Add(stallTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		m.Lock()
		done, err := holds(), m.err
		m.Unlock()
		if done || err != nil {
			return err
		}
	}
	return fmt.Errorf("wrong answer: a watch never reported %s", what)
}
