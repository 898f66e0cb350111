package differential

import (
	"bytes"
	"math"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

const (
	maxTxnOps       = 8
	maxRequestBytes = 32 << 10
	grpcOverhead    = 512 << 10 // gRPC accepts this much beyond maxRequestBytes.
	maxTxnDepth     = 3
)

// allKeys are few, so that requests collide, and awkward for an encoding of keys to keep in order.
var allKeys = []string{
	"a", "a\x00", "b", "a\x00\x01", "\xff", "\x00", "ab", "a\xff", "a/1", "a/2", "a/10", "c", "\xff\xff", "a\x01",
	"\x00\x00", "a\x00\x00", "a\x00\xff", "a0", "b/", "b/a", "b/b", "b\x00", "d", "é", "z", "\xff\x00", "_", "t",
	"k" + strings.Repeat("x", 300), "k" + strings.Repeat("x", 301),
}

// key is empty, and so invalid, once in a while.
func (g *generator) key() []byte {
	if g.IntN(200) == 0 {
		return nil
	}
	return []byte(pick(g, g.keys...))
}

func (g *generator) keyRange() (key, end []byte) {
	key = g.key()
	g.oneOf(
		choice{35, func() {}},
		choice{20, func() { end = g.key() }},
		choice{10, func() { end = []byte{0} }},
		choice{15, func() { key, end = []byte{0}, []byte{0} }},
		choice{15, func() { key, end = []byte("a"), []byte("b") }},
		choice{5, func() { end = append(bytes.Clone(key), 0) }},
	)
	if g.noInvertedRanges && bytes.Compare(key, end) >= 0 && !bytes.Equal(end, []byte{0}) {
		end = nil
	}
	return key, end
}

func (g *generator) value() []byte {
	if g.percent(3) {
		return bytes.Repeat([]byte("x"), 100+g.IntN(200))
	}
	return []byte(pick(g, "", "1", "2", "3", "10", "v", "v\x00", "\xff\xfe", "\"<é>\n"))
}

func (g *generator) revision() int64 {
	if g.percent(60) {
		return head - g.Int64N(25)
	}
	return pick(g, 0, 1, -1, -2, head, head+1, head+2, compacted, compacted, compacted-1, compacted+1, math.MaxInt64, math.MinInt64)
}

// enum returns one of count values, or rarely a number outside them.
func (g *generator) enum(count int32) int32 {
	if g.IntN(150) == 0 {
		return pick(g, count, -1)
	}
	return g.Int32N(count)
}

func (g *generator) rangeRequest() *pb.RangeRequest {
	r := &pb.RangeRequest{Serializable: g.percent(30), KeysOnly: g.percent(15), CountOnly: g.percent(10)}
	r.Key, r.RangeEnd = g.keyRange()
	if g.percent(45) {
		r.Limit = pick(g, 1, 2, 3, 1+g.Int64N(25), 1+g.Int64N(25), -1, math.MaxInt64)
	}
	if g.percent(25) {
		r.Revision = g.revision()
	}
	if g.percent(40) {
		r.SortOrder, r.SortTarget = pb.RangeRequest_SortOrder(g.enum(3)), pb.RangeRequest_SortTarget(g.enum(5))
	}
	for _, filter := range []*int64{&r.MinModRevision, &r.MaxModRevision, &r.MinCreateRevision, &r.MaxCreateRevision} {
		if g.percent(5) {
			*filter = g.revision()
		}
	}
	return r
}

func (g *generator) rangeStream() {
	r := g.rangeRequest()
	if r.SortOrder == pb.RangeRequest_NONE {
		// With another target etcd sorts each chunk by itself, so its answer depends on the batching.
		r.SortTarget = pb.RangeRequest_KEY
	}
	g.add(rangeStream{r})
}

func (g *generator) put() *pb.PutRequest {
	r := &pb.PutRequest{Key: g.key(), Value: g.value(), PrevKv: g.percent(40), IgnoreValue: g.percent(5), IgnoreLease: g.percent(5)}
	if r.IgnoreValue && g.percent(85) {
		r.Value = nil
	}
	if g.percent(20) {
		r.Lease = g.leaseID()
	}
	return r
}

func (g *generator) deleteRange() *pb.DeleteRangeRequest {
	r := &pb.DeleteRangeRequest{Key: g.key(), PrevKv: g.percent(50)}
	// Wide deletes are rare, or the store would be empty most of the time.
	if g.percent(15) {
		r.Key, r.RangeEnd = g.keyRange()
	}
	return r
}

func (g *generator) compare() *pb.Compare {
	c := &pb.Compare{Key: g.key(), Result: pb.Compare_CompareResult(g.enum(4)), Target: pb.Compare_CompareTarget(g.enum(5))}
	if g.percent(25) {
		c.Key, c.RangeEnd = g.keyRange()
	}
	operand := c.Target
	if g.percent(5) {
		operand = pb.Compare_CompareTarget(g.IntN(6))
	}
	switch operand {
	case pb.Compare_VERSION:
		c.TargetUnion = &pb.Compare_Version{Version: g.Int64N(5) - 1}
	case pb.Compare_CREATE:
		c.TargetUnion = &pb.Compare_CreateRevision{CreateRevision: pick(g, 0, g.revision())}
	case pb.Compare_MOD:
		c.TargetUnion = &pb.Compare_ModRevision{ModRevision: pick(g, 0, head, g.revision())}
	case pb.Compare_VALUE:
		c.TargetUnion = &pb.Compare_Value{Value: g.value()}
	case pb.Compare_LEASE:
		c.TargetUnion = &pb.Compare_Lease{Lease: pick(g, 0, g.leaseID())}
	}
	return c
}

// length is that of a list in a transaction: mostly short, now and then at or over the limit.
func (g *generator) length() int {
	if g.percent(2) {
		return maxTxnOps - 2 + g.IntN(4)
	}
	return pick(g, 0, 1, 1, 1, 2, 2, 3)
}

func (g *generator) txn(depth int) *pb.TxnRequest {
	r := &pb.TxnRequest{}
	for range g.length() {
		r.Compare = append(r.Compare, g.compare())
	}
	readOnly := g.percent(10)
	for _, branch := range []*[]*pb.RequestOp{&r.Success, &r.Failure} {
		for range g.length() {
			*branch = append(*branch, g.op(depth, readOnly))
		}
	}
	defuse(r)
	return r
}

// defuse spares etcd two crashes by turning some puts into reads. etcd takes no delete that ends at "\0" for a
// duplicate, so a later put can bring back a key that it removed. etcd then panics if the put wants to keep the
// old value or lease, and loses the put if it compacts at that very revision.
func defuse(r *pb.TxnRequest) {
	var deletedFrom [][]byte
	for _, op := range flatten(r) {
		if remove := op.GetRequestDeleteRange(); string(remove.GetRangeEnd()) == "\x00" {
			deletedFrom = append(deletedFrom, remove.Key)
		}
		put := op.GetRequestPut()
		if put != nil && slices.ContainsFunc(deletedFrom, func(from []byte) bool { return bytes.Compare(from, put.Key) <= 0 }) {
			op.Request = &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: put.Key}}
		}
	}
}

func flatten(r *pb.TxnRequest) (ops []*pb.RequestOp) {
	for _, op := range slices.Concat(r.GetSuccess(), r.GetFailure()) {
		ops = append(append(ops, op), flatten(op.GetRequestTxn())...)
	}
	return ops
}

func (g *generator) op(depth int, readOnly bool) *pb.RequestOp {
	op := &pb.RequestOp{}
	switch n := g.IntN(200); {
	case readOnly || n < 70:
		op.Request = &pb.RequestOp_RequestRange{RequestRange: g.rangeRequest()}
	case n < 150:
		op.Request = &pb.RequestOp_RequestPut{RequestPut: g.put()}
	case n < 175 || depth == maxTxnDepth:
		op.Request = &pb.RequestOp_RequestDeleteRange{RequestDeleteRange: g.deleteRange()}
	case n < 199:
		op.Request = &pb.RequestOp_RequestTxn{RequestTxn: g.txn(depth + 1)}
	}
	return op
}

// oversized stays clear of the exact limit, which counts a request id of varying length.
func (g *generator) oversized() {
	size := pick(g, maxRequestBytes+1, maxRequestBytes+1, 2*maxRequestBytes, maxRequestBytes+grpcOverhead)
	filler := bytes.Repeat([]byte("x"), size)
	g.oneOf(
		choice{2, func() { g.call(putMethod, &pb.PutRequest{Key: g.key(), Value: filler}) }},
		choice{1, func() { g.call(rangeMethod, &pb.RangeRequest{Key: filler}) }},
		choice{1, func() { g.call(deleteMethod, &pb.DeleteRangeRequest{Key: filler}) }},
		choice{1, func() { g.call(txnMethod, &pb.TxnRequest{Compare: []*pb.Compare{{Key: filler}}}) }},
	)
}
