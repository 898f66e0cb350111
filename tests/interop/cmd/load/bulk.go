package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// Both are within the servers' default limits on a transaction.
	txnPutsMax  = 128
	txnBytesMax = 512 << 10
	// Enough for lone puts to share their syncs.
	singlesClients = 100
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// bulkKey has --key-size bytes, or --key-prefix and 8 digits if that is more.
func (o *options) bulkKey(index int) string {
	return string(o.appendBulkKey(nil, index))
}

// appendBulkKey allocates nothing of its own, since checking a list is part of its time.
func (o *options) appendBulkKey(key []byte, index int) []byte {
	key = append(key, o.keyPrefix...)
	for digit := max(8, o.keySize-len(o.keyPrefix)) - 1; digit >= 0; digit-- {
		key = append(key, "0123456789abcdef"[index>>(4*digit)&15])
	}
	return key
}

// seal ties a value's random bytes to its key and version. It is stored in the value's first four bytes, so a
// reader needs no copy of the data.
func seal(index, version int, value []byte) uint32 {
	return crc32.Update(uint32(index)^uint32(version)<<28, castagnoli, value[crc32.Size:])
}

// timed runs each job at once, and reports the times that they return as one series.
func timed(command string, jobs int, job func(ctx context.Context, number int) ([]time.Duration, error)) (report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var group sync.WaitGroup
	times, failures := make([][]time.Duration, jobs), make([]error, jobs)
	began := time.Now()
	for i := range jobs {
		group.Go(func() { times[i], failures[i] = job(ctx, i) })
	}
	group.Wait()
	var all []time.Duration
	for _, some := range times {
		all = append(all, some...)
	}
	return newReport(command, successes(all, time.Since(began))), cmp.Or(failures...)
}

// fillKeys writes the keys from begin up to end, batch of them in a transaction.
func fillKeys(o options, conns []*clientv3.Client, begin, end, batch int) (report, error) {
	return timed(o.command, o.clients, func(ctx context.Context, number int) (times []time.Duration, err error) {
		random, value := newRandomBytes(), make([]byte, o.valSize)
		for pass := 1; pass <= o.passes; pass++ {
			for first := begin + number*batch; first < end; first += o.clients * batch {
				var puts []clientv3.Op
				for index := first; index < min(first+batch, end); index++ {
					random.Read(value)
					binary.LittleEndian.PutUint32(value, seal(index, pass, value))
					puts = append(puts, clientv3.OpPut(o.bulkKey(index), string(value)))
				}
				began := time.Now()
				if _, err := conns[number%len(conns)].Txn(ctx).Then(puts...).Commit(); err != nil {
					return nil, err
				}
				times = append(times, time.Since(began))
			}
		}
		return times, nil
	})
}

// fill writes --total keys --passes times, in large transactions but for the last --singles, and waits until each
// connection's member has them all. It reports the revision that it reached.
func fill(o options, conns []*clientv3.Client) (report, error) {
	if o.valSize < crc32.Size || o.valSize > txnBytesMax {
		return report{}, fmt.Errorf("fill needs a --val-size from %d to %d", crc32.Size, txnBytesMax)
	}
	batched := max(0, o.total-o.singles)
	r, err := fillKeys(o, conns, 0, batched, min(txnPutsMax, txnBytesMax/o.valSize))
	if err == nil && o.singles > 0 {
		o.clients = singlesClients
		_, err = fillKeys(o, conns, batched, o.total, 1)
	}
	if err != nil {
		return r, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, client := range conns {
		answer, err := client.Get(ctx, o.bulkKey(0))
		if err != nil {
			return r, err
		}
		r.Facts = map[string]int{"revision": int(answer.Header.Revision)}
	}
	return r, nil
}

// scan has each client read and check all that fill wrote with the same flags. It times each Range.
func scan(o options, conns []*clientv3.Client) (report, error) {
	return timed(o.command, o.clients, func(ctx context.Context, number int) (times []time.Duration, err error) {
		for range o.scans {
			for next := 0; next < o.total; {
				began := time.Now()
				page, err := conns[number%len(conns)].Get(ctx, o.bulkKey(next),
					clientv3.WithRange(clientv3.GetPrefixRangeEnd(o.keyPrefix)), clientv3.WithLimit(int64(o.pageSize)))
				if err != nil {
					return nil, err
				}
				times = append(times, time.Since(began))
				if err := checkPage(o, next, page); err != nil {
					return nil, err
				}
				next += len(page.Kvs)
			}
		}
		return times, nil
	})
}

func checkPage(o options, first int, page *clientv3.GetResponse) error {
	left := o.total - first
	want := left
	if o.pageSize > 0 {
		want = min(left, o.pageSize)
	}
	if len(page.Kvs) != want || page.Count != int64(left) || page.More != (want < left) {
		return fmt.Errorf("wrong answer: %d keys of %d (more: %v), not %d of %d", len(page.Kvs), page.Count, page.More, want, left)
	}
	for i, kv := range page.Kvs {
		if !isAsFilled(o, first+i, kv) {
			return fmt.Errorf("wrong answer: %s is not as it was written", o.bulkKey(first+i))
		}
	}
	return nil
}

func isAsFilled(o options, index int, kv *mvccpb.KeyValue) bool {
	return isVersion(&o, index, o.passes, kv)
}

// isVersion says whether kv is what fill wrote to a key in one of its passes.
func isVersion(o *options, index, version int, kv *mvccpb.KeyValue) bool {
	var key [64]byte
	return bytes.Equal(kv.Key, o.appendBulkKey(key[:0], index)) && kv.Version == int64(version) && len(kv.Value) == max(o.valSize, crc32.Size) &&
		binary.LittleEndian.Uint32(kv.Value) == seal(index, version, kv.Value)
}

// defrag compacts all history, waits until it is removed, then defragments the first member.
func defrag(o options, conns []*clientv3.Client) (report, error) {
	client := conns[0]
	return timed(o.command, 1, func(ctx context.Context, _ int) ([]time.Duration, error) {
		now, err := client.Get(ctx, o.bulkKey(0))
		if err != nil {
			return nil, err
		}
		began := time.Now()
		if _, err := client.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical()); err != nil {
			return nil, fmt.Errorf("compacting: %w", err)
		}
		if _, err := client.Defragment(ctx, client.Endpoints()[0]); err != nil {
			return nil, fmt.Errorf("defragmenting: %w", err)
		}
		took := time.Since(began)
		if _, err := client.Get(ctx, o.bulkKey(0), clientv3.WithRev(now.Header.Revision-1)); !errors.Is(err, rpctypes.ErrCompacted) {
			return nil, fmt.Errorf("wrong answer: reading a compacted revision gave the error %v", err)
		}
		return []time.Duration{took}, nil
	})
}
