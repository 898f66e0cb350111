package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// eachClient has --clients clients make the same kind of request.
func eachClient(o options, conns []*clientv3.Client, request func(context.Context, *clientv3.Client, int) (time.Duration, error)) []script {
	scripts := make([]script, o.clients)
	for i := range scripts {
		scripts[i] = func(ctx context.Context, index int) (time.Duration, error) {
			return request(ctx, conns[i%len(conns)], index)
		}
	}
	return scripts
}

// firstValue is what fill would write in its first pass.
func firstValue(random *rand.ChaCha8, index int, buffer []byte) string {
	random.Read(buffer)
	binary.LittleEndian.PutUint32(buffer, seal(index, 1, buffer))
	return string(buffer)
}

// firstPuts writes a firstValue to each key from first up to end.
func (o *options) firstPuts(first, end int) []clientv3.Op {
	random, buffer, puts := newRandomBytes(), make([]byte, max(o.valSize, crc32.Size)), make([]clientv3.Op, 0, end-first)
	for index := first; index < end; index++ {
		puts = append(puts, clientv3.OpPut(o.bulkKey(index), firstValue(random, index, buffer)))
	}
	return puts
}

// grow is one pass of fill over --key-space-size keys, with no limit on its time. Unless --sequential-keys, its
// transactions come in a random order, so that every file of a sorted store overlaps the others.
func grow(o options, conns []*clientv3.Client) (report, error) {
	if o.valSize < crc32.Size || o.valSize > txnBytesMax {
		return report{}, fmt.Errorf("grow needs a --val-size from %d to %d", crc32.Size, txnBytesMax)
	}
	batch := min(txnPutsMax, txnBytesMax/o.valSize)
	order := rand.Perm((o.keySpaceSize + batch - 1) / batch)
	return newReport(o.command, drive(eachClient(o, conns, func(ctx context.Context, client *clientv3.Client, i int) (time.Duration, error) {
		if !o.sequentialKeys {
			i = order[i]
		}
		puts := o.firstPuts(i*batch, min((i+1)*batch, o.keySpaceSize))
		began := time.Now()
		_, err := client.Txn(ctx).Then(puts...).Commit()
		return time.Since(began), err
	}), len(order))), nil
}

// sample reads random keys of those that grow wrote.
func sample(o options, conns []*clientv3.Client) (report, error) {
	return newReport(o.command, drive(eachClient(o, conns, func(ctx context.Context, client *clientv3.Client, _ int) (time.Duration, error) {
		began := time.Now()
		err := window{options: o, client: client, first: rand.IntN(o.keySpaceSize)}.readFirstKey(ctx)
		return time.Since(began), err
	}), o.total)), nil
}

// overwrite puts to random keys of those that grow wrote. It spares the last, which first-read checks.
func overwrite(o options, conns []*clientv3.Client) (report, error) {
	if o.valSize < crc32.Size || o.keySpaceSize < 2 {
		return report{}, fmt.Errorf("overwrite needs two keys, and a --val-size of at least %d", crc32.Size)
	}
	scripts := make([]script, o.clients)
	for i := range scripts {
		random, buffer, revision := newRandomBytes(), make([]byte, o.valSize), int64(0)
		scripts[i] = func(ctx context.Context, _ int) (time.Duration, error) {
			index := rand.IntN(o.keySpaceSize - 1)
			value, began := firstValue(random, index, buffer), time.Now()
			answer, err := conns[i%len(conns)].Put(ctx, o.bulkKey(index), value)
			took := time.Since(began)
			if err != nil {
				return 0, err
			}
			if answer.Header.Revision <= revision {
				return 0, errors.New("wrong answer: a write did not get a new revision")
			}
			revision = answer.Header.Revision
			return took, nil
		}
	}
	return newReport(o.command, drive(scripts, o.total)), nil
}

// pages reads --total pages of a list of all that grow wrote, from page --first-page on, at --revision.
func pages(o options, conns []*clientv3.Client) (report, error) {
	if o.pageSize < 1 || o.firstPage < 0 || (o.firstPage+o.total-1)*o.pageSize >= o.keySpaceSize {
		return report{}, errors.New("pages needs a --page-size, and enough keys for that many pages")
	}
	all := o
	all.total = o.keySpaceSize
	revision := o.revision
	first := o.firstPage * o.pageSize
	r, err := timed(o.command, 1, func(ctx context.Context, _ int) ([]time.Duration, error) {
		return readPages(ctx, all, conns[0], first, min(first+o.total*o.pageSize, all.total), &revision)
	})
	r.Facts = map[string]int{"revision": int(revision)}
	return r, err
}

// firstPages reads the first page of --total lists. One is of all that grow wrote, and the others begin at even
// steps through its first half, so that each must be counted afresh.
func firstPages(o options, conns []*clientv3.Client) (report, error) {
	if o.pageSize < 1 || 2*o.pageSize > o.keySpaceSize {
		return report{}, errors.New("first-pages needs a --page-size of at most half the keys")
	}
	all := o
	all.total = o.keySpaceSize
	var revision int64
	r, err := timed(o.command, 1, func(ctx context.Context, _ int) (times []time.Duration, err error) {
		for list := 0; list < o.total && err == nil; list++ {
			var took []time.Duration
			first := list * (all.total / 2) / o.total
			took, err = readPages(ctx, all, conns[0], first, first+o.pageSize, &revision)
			times = append(times, took...)
		}
		return times, err
	})
	r.Facts = map[string]int{"revision": int(revision)}
	return r, err
}

// versions reads --key at --revision, where it must be at --version.
func versions(o options, conns []*clientv3.Client) (report, error) {
	return newReport(o.command, drive(eachClient(o, conns, func(ctx context.Context, client *clientv3.Client, _ int) (time.Duration, error) {
		began := time.Now()
		answer, err := client.Get(ctx, o.key, clientv3.WithRev(o.revision))
		took := time.Since(began)
		if err == nil && (len(answer.Kvs) != 1 || answer.Kvs[0].Version != o.version || len(answer.Kvs[0].Value) != o.valSize) {
			err = errors.New("wrong answer: not the key's version at that revision")
		}
		return took, err
	}), o.total)), nil
}
