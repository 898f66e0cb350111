package blackbox

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// send makes a request once. The official client repeats a write only if it was never sent.
func send(ctx context.Context, client *clientv3.Client, r Request) (response Response, err error) {
	put := func(key string) clientv3.Op {
		return clientv3.OpPut(key, r.Value, clientv3.WithPrevKV(), clientv3.WithLease(clientv3.LeaseID(r.Lease)))
	}
	var op clientv3.Op
	switch r.Kind {
	case Get:
		op = clientv3.OpGet(r.Key, clientv3.WithPrefix(), clientv3.WithRev(r.Revision))
	case GetLocal:
		op = clientv3.OpGet(r.Key, clientv3.WithPrefix(), clientv3.WithSerializable())
	case Put:
		op = put(r.Key)
	case Delete:
		op = clientv3.OpDelete(r.Key, clientv3.WithPrevKV())
	case Swap:
		unchanged := clientv3.Compare(clientv3.ModRevision(r.Key), "=", r.Revision)
		op = clientv3.OpTxn([]clientv3.Cmp{unchanged}, []clientv3.Op{put(r.Key)}, []clientv3.Op{clientv3.OpGet(r.Key)})
	case PutPair:
		op = clientv3.OpTxn(nil, []clientv3.Op{put(r.Key), put(r.Other)}, nil)
	case Clear:
		op = clientv3.OpTxn(nil, []clientv3.Op{clientv3.OpDelete(r.Other, clientv3.WithPrefix(), clientv3.WithPrevKV()), put(r.Key)}, nil)
	}
	answer, err := client.Do(ctx, op)
	var header *pb.ResponseHeader
	switch {
	case err != nil:
		return Response{}, err
	case op.IsGet():
		header = answer.Get().Header
		response.add(answer.Get().Kvs...)
	case op.IsPut():
		header = answer.Put().Header
		response.add(answer.Put().PrevKv)
	case op.IsDelete():
		header = answer.Del().Header
		response.add(answer.Del().PrevKvs...)
	default:
		header = answer.Txn().Header
		response.Swapped = r.Kind == Swap && answer.Txn().Succeeded
		for _, part := range answer.Txn().Responses {
			response.add(part.GetResponseRange().GetKvs()...)
			response.add(part.GetResponsePut().GetPrevKv())
			response.add(part.GetResponseDeleteRange().GetPrevKvs()...)
		}
	}
	response.Revision = header.GetRevision()
	return response, nil
}

func (r *Response) add(kvs ...*mvccpb.KeyValue) {
	for _, kv := range kvs {
		if kv != nil {
			r.Found = append(r.Found, keyValueOf(kv))
		}
	}
}

func keyValueOf(kv *mvccpb.KeyValue) KeyValue {
	return KeyValue{
		Key: string(kv.GetKey()), Value: string(kv.GetValue()), Lease: kv.GetLease(),
		Created: kv.GetCreateRevision(), Modified: kv.GetModRevision(), Version: kv.GetVersion(),
	}
}
