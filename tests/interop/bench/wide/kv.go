package wide

// The scripts of the KV service.

import (
	"bytes"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
)

func putOp(key, value []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: value}}}
}

func getOp(key []byte) *pb.RequestOp {
	return &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: key}}}
}

func (r *run) putSpan(c *client, first, count int) {
	var txn pb.TxnRequest
	for n := first; n < first+count; n++ {
		txn.Success = append(txn.Success, putOp(r.key(n), r.value(n)))
	}
	c.wrote(c.txn(&txn).Header)
}

// fill puts the keys below count, each with its own value.
func (r *run) fill(count int) {
	batch := min(128, max(1, 1<<19/r.valueBytes))
	r.inParallel((count+batch-1)/batch, func(c *client, i int) { r.putSpan(c, i*batch, min(batch, count-i*batch)) })
}

// fillForReads puts a few thousand keys, or fewer if they are large. It returns which to read in each operation, such
// that span keys begin there.
func (r *run) fillForReads(span int) (first func(number int) int) {
	starts := r.visit(r.scaled(min(4000, 32<<20/r.valueBytes)))
	r.fill(len(starts) + span - 1)
	return func(number int) int { return starts[number%len(starts)] }
}

func (r *run) expectCount(count int) {
	found := r.admin.get(&pb.RangeRequest{Key: []byte(r.prefix), RangeEnd: r.end(), CountOnly: true}).Count
	expect(found == int64(count), "the number of keys that are left")
}

// expectStored requires what fill(count) would leave. It reads back about twenty of the values.
func (r *run) expectStored(count int) {
	r.expectCount(count)
	for n := 0; n < count; n += 1 + count/20 {
		r.expectKey(r.admin, n)
	}
}

func (r *run) expectKey(c *client, n int) {
	r.expectPairs(c.get(&pb.RangeRequest{Key: r.key(n)}).Kvs, n, 1)
}

func put(r *run) {
	keys := r.visit(r.total)
	r.measure(func(c *client, i int) { c.put(r.key(keys[i]), r.value(keys[i])) })
	r.expectStored(r.total)
}

// overwrite has each client put one key again and again, and ask for the previous value.
func overwrite(r *run) {
	r.fill(r.clients)
	r.measureEach(func(c *client) operation {
		previous := c.number
		return func(i int) {
			response := c.putRequest(&pb.PutRequest{Key: r.key(c.number), Value: r.value(r.clients + i), PrevKv: true})
			expect(bytes.Equal(response.PrevKv.GetValue(), r.value(previous)), "the previous value")
			previous = r.clients + i
		}
	})
}

func get(r *run) {
	key := r.fillForReads(1)
	r.measure(func(c *client, i int) { r.expectKey(c, key(i)) })
}

func getSerializable(r *run) {
	key := r.fillForReads(1)
	r.measure(func(c *client, i int) {
		r.expectPairs(c.get(&pb.RangeRequest{Key: r.key(key(i)), Serializable: true}).Kvs, key(i), 1)
	})
}

func getMissing(r *run) {
	key := r.fillForReads(1)
	r.measure(func(c *client, i int) {
		expect(len(c.get(&pb.RangeRequest{Key: append(r.key(key(i)), '-')}).Kvs) == 0, "a missing key")
	})
}

// ranges makes a script that reads a span of keys. read makes the request, and checks what is its own.
func ranges(keys band, read func(r *run, c *client, request *pb.RangeRequest, first, span int)) func(*run) {
	return func(r *run) {
		span := r.pick("keys", keys)
		first := r.fillForReads(span)
		r.measure(func(c *client, i int) {
			read(r, c, &pb.RangeRequest{Key: r.key(first(i)), RangeEnd: r.key(first(i) + span)}, first(i), span)
		})
	}
}

func readValues(r *run, c *client, request *pb.RangeRequest, first, span int) {
	pairs := c.get(request).Kvs
	c.offTheClock(func() { r.expectPairs(pairs, first, span) })
}

func readPage(r *run, c *client, request *pb.RangeRequest, first, span int) {
	request.Limit = int64(span / 10)
	response := c.get(request)
	expect(response.More && response.Count == int64(span), "a page's count")
	c.offTheClock(func() { r.expectPairs(response.Kvs, first, span/10) })
}

func readKeys(r *run, c *client, request *pb.RangeRequest, first, span int) {
	request.KeysOnly = true
	pairs := c.get(request).Kvs
	expect(len(pairs) == span && bytes.Equal(pairs[0].Key, r.key(first)) && len(pairs[0].Value) == 0, "keys without values")
}

func readCount(_ *run, c *client, request *pb.RangeRequest, _, span int) {
	request.CountOnly = true
	expect(c.get(request).Count == int64(span), "a count")
}

func readLast(r *run, c *client, request *pb.RangeRequest, first, span int) {
	request.SortOrder, request.Limit = pb.RangeRequest_DESCEND, 1
	r.expectPairs(c.get(request).Kvs, first+span-1, 1)
}

// drain passes each message of a stream to receive.
func drain[M any](stream interface{ Recv() (M, error) }, receive func(M)) {
	for {
		message, err := stream.Recv()
		if err == io.EOF {
			return
		}
		receive(must(message, err))
	}
}

func readStream(r *run, c *client, request *pb.RangeRequest, first, span int) {
	var pairs []*mvccpb.KeyValue
	drain(must(c.kv.RangeStream(c.ctx, request)), func(chunk *pb.RangeStreamResponse) {
		pairs = append(pairs, chunk.GetRangeResponse().GetKvs()...)
	})
	c.offTheClock(func() { r.expectPairs(pairs, first, span) })
}

func (c *client) deleteKeys(key, end []byte, count int) {
	response := must(c.kv.DeleteRange(c.ctx, &pb.DeleteRangeRequest{Key: key, RangeEnd: end}))
	expect(response.Deleted == int64(count), "the number of deleted keys")
	c.wrote(response.Header)
}

func deleteKey(r *run) {
	keys := r.visit(r.total)
	r.fill(r.total)
	r.measure(func(c *client, i int) { c.deleteKeys(r.key(keys[i]), nil, 1) })
	r.expectCount(0)
}

func deleteRange(r *run) {
	span, spans := r.pick("keys", hundred), r.visit(r.total)
	r.fill(r.total * span)
	r.measure(func(c *client, i int) { c.deleteKeys(r.key(spans[i]*span), r.key((spans[i]+1)*span), span) })
	r.expectCount(0)
}

// compareAndSwap updates a key of each client's own, as Kubernetes does.
func compareAndSwap(r *run) {
	r.measure(func(c *client, i int) {
		key := r.key(c.number)
		unchanged := &pb.Compare{Key: key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: c.revision}}
		c.wrote(c.txn(&pb.TxnRequest{Compare: []*pb.Compare{unchanged},
			Success: []*pb.RequestOp{putOp(key, r.value(i))}, Failure: []*pb.RequestOp{getOp(key)}}).Header)
	})
	r.expectCount(r.clients)
}

func txnPuts(r *run) {
	span, spans := r.pick("puts", hundred), r.visit(r.total)
	r.measure(func(c *client, i int) { r.putSpan(c, spans[i]*span, span) })
	r.expectStored(r.total * span)
}

func txnGets(r *run) {
	count, key := r.pick("gets", ten), r.fillForReads(1)
	r.measure(func(c *client, i int) {
		var txn pb.TxnRequest
		for j := range count {
			txn.Success = append(txn.Success, getOp(r.key(key(i*count+j))))
		}
		for j, result := range c.txn(&txn).Responses {
			r.expectPairs(result.GetResponseRange().GetKvs(), key(i*count+j), 1)
		}
	})
}

func (c *client) compact(revision int64) {
	must(c.kv.Compact(c.ctx, &pb.CompactionRequest{Revision: revision, Physical: true}))
}

// compact drops one version of each of a hundred keys in each operation.
func compact(r *run) {
	span := r.pick("keys", hundred)
	r.putSpan(r.admin, 0, span)
	first := r.admin.revision
	for range r.total {
		r.putSpan(r.admin, 0, span)
	}
	r.measure(func(c *client, i int) { c.compact(first + 1 + int64(i)) })
	_, err := r.admin.kv.Range(r.admin.ctx, &pb.RangeRequest{Key: r.key(0), Revision: r.admin.revision - 1})
	expect(err != nil, "a read of compacted history")
	r.expectStored(span)
}

// queue puts a key, reads the first key and deletes it, behind many keys that were deleted and compacted.
func queue(r *run) {
	gone := r.scaled(band{90_000, 110_000}.pick(r.random))
	r.describe("deleted keys", gone)
	r.fill(gone)
	r.admin.deleteKeys([]byte(r.prefix), r.end(), gone)
	r.admin.put([]byte(keyRoot), nil) // A compaction keeps the deletions of its own revision.
	r.admin.compact(r.admin.revision)
	r.measure(func(c *client, i int) {
		c.put(r.key(gone+i), r.value(gone+i))
		r.expectPairs(c.get(&pb.RangeRequest{Key: []byte(r.prefix), RangeEnd: r.end(), Limit: 1}).Kvs, gone+i, 1)
		c.deleteKeys(r.key(gone+i), nil, 1)
	})
}
