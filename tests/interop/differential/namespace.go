package differential

import (
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"
)

// SeedFor returns the first seed from this one on whose round has users, or has none.
func SeedFor(seed uint64, withAuth bool) uint64 {
	for (seed%authRoundEvery == 0) != withAuth {
		seed++
	}
	return seed
}

// showsPrefix reports whether a step's answer rightly changes when every key is stored under a prefix.
func showsPrefix(s step) bool {
	c, ok := s.(call)
	if !ok {
		return false
	}
	txn, _ := c.request.(*pb.TxnRequest)
	// The error for a message that gRPC refuses gives its size.
	return c.method == hashKVMethod || proto.Size(c.request) > grpcOverhead || deletesToTheEnd(txn)
}

// etcd overlooks a put that clashes with such a delete, but not once the range has the prefix's end.
func deletesToTheEnd(txn *pb.TxnRequest) bool {
	return slices.ContainsFunc(slices.Concat(txn.GetSuccess(), txn.GetFailure()), func(op *pb.RequestOp) bool {
		return string(op.GetRequestDeleteRange().GetRangeEnd()) == "\x00" || deletesToTheEnd(op.GetRequestTxn())
	})
}
