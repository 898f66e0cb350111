package wide

import (
	"context"
	"math"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A client makes one request at a time, by any route. It belongs to one goroutine.
type client struct {
	ctx      context.Context
	number   int
	url      string
	conn     grpc.ClientConnInterface
	official *clientv3.Client // The owner of conn. Nil over JSON.

	kv          pb.KVClient
	watch       pb.WatchClient
	lease       pb.LeaseClient
	cluster     pb.ClusterClient
	maintenance pb.MaintenanceClient
	auth        pb.AuthClient
	lock        v3lockpb.LockClient
	election    v3electionpb.ElectionClient

	called   map[string]bool // By full method name.
	revision int64           // Of its last put.
	untimed  time.Duration   // The part of the current operation that is left out of its latency.
	toolCPU  time.Duration   // Of the programs that it ran.
}

func newClient(ctx context.Context, conn grpc.ClientConnInterface) *client {
	c := &client{ctx: ctx, conn: conn, called: map[string]bool{}}
	c.kv, c.watch, c.lease = pb.NewKVClient(c), pb.NewWatchClient(c), pb.NewLeaseClient(c)
	c.cluster, c.maintenance, c.auth = pb.NewClusterClient(c), pb.NewMaintenanceClient(c), pb.NewAuthClient(c)
	c.lock, c.election = v3lockpb.NewLockClient(c), v3electionpb.NewElectionClient(c)
	return c
}

// As the official client does by default.
var anySize = grpc.MaxCallRecvMsgSize(math.MaxInt32)

// Invoke and NewStream note which methods a case calls.
func (c *client) Invoke(ctx context.Context, method string, request, response any, _ ...grpc.CallOption) error {
	c.called[method] = true
	return c.conn.Invoke(ctx, method, request, response, anySize)
}

func (c *client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	c.called[method] = true
	return c.conn.NewStream(ctx, desc, method, anySize)
}

// offTheClock does the client's own work, which would otherwise dilute the servers' latency.
func (c *client) offTheClock(work func()) {
	began := time.Now()
	work()
	c.untimed += time.Since(began)
}

func withToken(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
}

func (c *client) logIn(name string) string {
	token := must(c.auth.Authenticate(c.ctx, &pb.AuthenticateRequest{Name: name, Password: password})).Token
	expect(token != "", "a token")
	return token
}

func (c *client) put(key, value []byte) { c.putRequest(&pb.PutRequest{Key: key, Value: value}) }

func (c *client) putRequest(request *pb.PutRequest) *pb.PutResponse {
	response := must(c.kv.Put(c.ctx, request))
	c.wrote(response.Header)
	return response
}

func (c *client) txn(request *pb.TxnRequest) *pb.TxnResponse {
	response := must(c.kv.Txn(c.ctx, request))
	expect(response.Succeeded && len(response.Responses) == len(request.Success), "a Txn's results")
	return response
}

func (c *client) wrote(header *pb.ResponseHeader) {
	expect(header.GetRevision() > c.revision, "a write's revision")
	c.revision = header.Revision
}

func (c *client) get(request *pb.RangeRequest) *pb.RangeResponse {
	return must(c.kv.Range(c.ctx, request))
}

// leaseSeconds outlasts any run, so that no expiry falls into a later case.
const leaseSeconds = 3600

func (c *client) grant() int64 {
	response := must(c.lease.LeaseGrant(c.ctx, &pb.LeaseGrantRequest{TTL: leaseSeconds}))
	expect(response.ID != 0 && response.TTL == leaseSeconds, "a granted lease")
	return response.ID
}

func (c *client) revoke(id int64) { must(c.lease.LeaseRevoke(c.ctx, &pb.LeaseRevokeRequest{ID: id})) }
