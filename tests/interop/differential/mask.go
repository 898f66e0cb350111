package differential

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// This file removes from an answer what two correct servers need not agree on: ids, terms, indexes, sizes,
// versions, Hash, remaining TTLs, ties in a sort, the order of sets, and batching. A masked number still
// shows whether it was zero.

// malformedJSON stands for the text of a JSON parser's complaint.
const malformedJSON = "<the parser's words>"

// extraErrorFields are in Bulkhead's JSON errors for the sake of older clients.
var extraErrorFields = []string{"error", "grpc_code", "http_code"}

type withHeader interface{ GetHeader() *pb.ResponseHeader }

func maskNumber[T ~int64 | ~uint64 | ~uint32](n *T) {
	if *n > 0 {
		*n = 1
	}
}

func maskText(text *string) {
	if *text != "" {
		*text = "*"
	}
}

func maskHeader(header *pb.ResponseHeader) {
	if header != nil {
		maskNumber(&header.ClusterId)
		maskNumber(&header.MemberId)
		maskNumber(&header.RaftTerm)
	}
}

func mask(request, response proto.Message) {
	if r, ok := response.(withHeader); ok {
		maskHeader(r.GetHeader())
	}
	switch r := response.(type) {
	case *pb.RangeResponse:
		maskTies(request.(*pb.RangeRequest), r)
	case *pb.TxnResponse:
		maskTxn(request.(*pb.TxnRequest), r)
	case *pb.LeaseGrantResponse:
		if request.(*pb.LeaseGrantRequest).ID == 0 {
			maskNumber(&r.ID)
		}
	case *pb.LeaseTimeToLiveResponse:
		if r.TTL <= r.GrantedTTL {
			maskNumber(&r.TTL)
		}
		slices.SortFunc(r.Keys, bytes.Compare)
	case *pb.LeaseLeasesResponse: // Ordered by remaining TTL.
		slices.SortFunc(r.Leases, func(a, b *pb.LeaseStatus) int { return cmp.Compare(a.ID, b.ID) })
	case *pb.AlarmResponse:
		slices.SortFunc(r.Alarms, func(a, b *pb.AlarmMember) int {
			return cmp.Or(cmp.Compare(a.MemberID, b.MemberID), cmp.Compare(a.Alarm, b.Alarm))
		})
	case *pb.HashResponse:
		r.Hash = 0
	case *pb.StatusResponse:
		maskStatus(r)
	case *pb.MemberListResponse:
		for _, member := range r.Members {
			maskNumber(&member.ID)
			for _, urls := range [][]string{member.PeerURLs, member.ClientURLs} {
				for i := range urls {
					maskText(&urls[i])
				}
			}
		}
	}
}

func maskStatus(r *pb.StatusResponse) {
	maskText(&r.Version)
	r.StorageVersion = "" // etcd sets it some seconds after starting.
	maskNumber(&r.Leader)
	maskNumber(&r.RaftIndex)
	maskNumber(&r.RaftTerm)
	maskNumber(&r.RaftAppliedIndex)
	maskNumber(&r.DbSize)
	maskNumber(&r.DbSizeInUse)
	for i, text := range r.Errors {
		// Go's protobuf library varies the spacing of its text form from build to build.
		r.Errors[i] = strings.Join(strings.Fields(text), " ")
	}
	slices.Sort(r.Errors)
}

func maskTxn(request *pb.TxnRequest, response *pb.TxnResponse) {
	ops := request.Failure
	if response.Succeeded {
		ops = request.Success
	}
	for i, result := range response.Responses[:min(len(ops), len(response.Responses))] {
		if op, r := ops[i].GetRequestRange(), result.GetResponseRange(); op != nil && r != nil {
			maskTies(op, r)
		}
		if op, r := ops[i].GetRequestTxn(), result.GetResponseTxn(); op != nil && r != nil {
			maskTxn(op, r)
		}
	}
}

// maskTies puts each run of tied keys in key order. Where the limit may have cut a run, any of its keys
// could have been chosen, so only the tied value is kept.
func maskTies(request *pb.RangeRequest, response *pb.RangeResponse) {
	if request.SortTarget == pb.RangeRequest_KEY {
		return
	}
	for rest := response.Kvs; len(rest) > 0; {
		tied := sortedPart(request.SortTarget, rest[0])
		n := 1
		for n < len(rest) && proto.Equal(sortedPart(request.SortTarget, rest[n]), tied) {
			n++
		}
		slices.SortFunc(rest[:n], func(a, b *mvccpb.KeyValue) int { return bytes.Compare(a.Key, b.Key) })
		if n == len(rest) && response.More {
			for i := range rest {
				rest[i] = tied
			}
		}
		rest = rest[n:]
	}
}

func sortedPart(target pb.RangeRequest_SortTarget, kv *mvccpb.KeyValue) *mvccpb.KeyValue {
	switch target {
	case pb.RangeRequest_VERSION:
		return &mvccpb.KeyValue{Version: kv.Version}
	case pb.RangeRequest_CREATE:
		return &mvccpb.KeyValue{CreateRevision: kv.CreateRevision}
	case pb.RangeRequest_MOD:
		return &mvccpb.KeyValue{ModRevision: kv.ModRevision}
	default:
		return &mvccpb.KeyValue{Value: kv.Value}
	}
}

// mergeChunks joins the messages of a RangeStream. All but the last must hold only keys.
func mergeChunks(chunks []*pb.RangeResponse, o *outcome) {
	if len(chunks) == 0 {
		return
	}
	var kvs []*mvccpb.KeyValue
	for i, chunk := range chunks {
		kvs = append(kvs, chunk.GetKvs()...)
		if i < len(chunks)-1 && !proto.Equal(chunk, &pb.RangeResponse{Kvs: chunk.GetKvs()}) {
			o.remark("a chunk before the last holds more than keys")
		}
	}
	last := chunks[len(chunks)-1]
	maskHeader(last.GetHeader())
	o.answers = append(o.answers, &pb.RangeResponse{Header: last.GetHeader(), Kvs: kvs, More: last.GetMore(), Count: last.GetCount()})
}

// unbatch turns a watch response into one response per event. Where batches end, and so the revision in
// their headers, depends on timing; that revision must only not be behind the events.
func unbatch(response *pb.WatchResponse) []*pb.WatchResponse {
	maskHeader(response.Header)
	if len(response.Events) == 0 {
		return []*pb.WatchResponse{response}
	}
	events := response.Events
	response.Events, response.Fragment = nil, false
	if response.Header != nil && response.Header.Revision >= events[len(events)-1].GetKv().GetModRevision() {
		response.Header.Revision = 0
	}
	var singles []*pb.WatchResponse
	for _, event := range events {
		single := proto.CloneOf(response)
		single.Events = []*mvccpb.Event{event}
		singles = append(singles, single)
	}
	return singles
}
