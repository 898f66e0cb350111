package blackbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/metadata"

	"bulkhead/tests/interop/harness"
)

const (
	secretKey = "secret"
	password  = "password"
	// For how long a stranger tries a member that lags.
	intrusionTime = 1500 * time.Millisecond
)

// changeAuthUnderLag takes a client's rights away while its member gets heartbeats but no entries: first by
// enabling auth, then by a revocation. The other clients have no users, so it comes after them.
func (r *round) changeAuthUnderLag(random *rand.Rand) {
	ctx, leader := harness.Context(r.t), r.cluster.Leader()
	// A member of etcd does let such a client in.
	victims := slices.DeleteFunc(r.cluster.Others(leader), func(m *harness.Member) bool { return len(m.Pids()) == 1 })
	if len(victims) == 0 {
		return
	}
	auth := pb.NewAuthClient(leader.Conn())
	logIn := func(user string) context.Context {
		var token string
		r.persist(ctx, "a login", func(ctx context.Context) error {
			response, err := auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: password})
			token = response.GetToken()
			return err
		})
		return metadata.AppendToOutgoingContext(ctx, "token", token)
	}
	for _, user := range []string{"root", "guest"} {
		r.persist(ctx, "a user", func(ctx context.Context) error {
			// The grant fails unless this or an earlier attempt went through.
			auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: user, Password: password})
			_, err := auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: user, Role: "root"})
			return err
		})
	}

	var asRoot context.Context
	r.shutOut(ctx, pick(random, victims), leader, ctx, func() context.Context {
		r.persist(ctx, "auth enable", func(ctx context.Context) error {
			if status, _ := auth.AuthStatus(ctx, &pb.AuthStatusRequest{}); status.GetEnabled() {
				return nil
			}
			_, err := auth.AuthEnable(ctx, &pb.AuthEnableRequest{})
			return err
		})
		asRoot = logIn("root")
		return asRoot
	})
	r.shutOut(logIn("guest"), pick(random, victims), leader, asRoot, func() context.Context {
		r.persist(asRoot, "a deletion", func(ctx context.Context) error {
			_, err := auth.UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: "guest"})
			if err != nil && strings.Contains(err.Error(), "user name not found") {
				return nil // An attempt that timed out went through.
			}
			return err
		})
		return asRoot
	})
}

// persist repeats a call, with the metadata of ctx, until it succeeds.
func (r *round) persist(ctx context.Context, what string, call func(context.Context) error) {
	identity, _ := metadata.FromOutgoingContext(ctx)
	harness.Eventually(r.t, what, func(ctx context.Context) error { return call(metadata.NewOutgoingContext(ctx, identity)) })
}

// shutOut requires that the stranger gets nothing from the victim once revoke has returned. Writes go through
// the healthy member, as admin and then as the caller that revoke returns.
func (r *round) shutOut(stranger context.Context, victim, healthy *harness.Member, admin context.Context, revoke func() context.Context) {
	r.note("change auth while %s lags", victim.Name)
	write := func(ctx context.Context, key, value string) {
		r.persist(ctx, "a write", func(ctx context.Context) error {
			_, err := pb.NewKVClient(healthy.Conn()).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
			return err
		})
	}
	var early pb.Watch_WatchClient
	harness.Eventually(r.t, "a watch", func(context.Context) (err error) {
		early, err = watchSecret(stranger, victim)
		return err
	})
	r.cluster.Partition(harness.Narrow, func(_, to *harness.Member) bool { return to == victim })
	write(admin, "padding", strings.Repeat("x", 20_000))
	write(revoke(), secretKey, "for root")

	r.intrude(stranger, victim)
	r.cluster.Heal()
	if response, err := early.Recv(); err != nil || !response.Canceled {
		r.t.Errorf("%s did not cancel a watcher that had lost its right: %v, %v", victim.Name, response, err)
	}
	r.intrude(stranger, victim)
}

func watchSecret(ctx context.Context, m *harness.Member) (pb.Watch_WatchClient, error) {
	stream, err := pb.NewWatchClient(m.Conn()).Watch(ctx)
	if err != nil {
		return nil, err
	}
	stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte(secretKey)}}})
	created, err := stream.Recv()
	if created.GetCanceled() {
		return nil, errors.New(created.CancelReason)
	}
	return stream, err
}

// intrude makes the calls that no member may grant by an old state, with or without a leader.
func (r *round) intrude(stranger context.Context, m *harness.Member) {
	ctx, cancel := context.WithTimeout(stranger, intrusionTime)
	defer cancel()
	conn := m.Conn()
	var calls sync.WaitGroup
	for name, call := range map[string]func() (fmt.Stringer, error){
		"MemberList": func() (fmt.Stringer, error) {
			return pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		},
		"Defragment": func() (fmt.Stringer, error) {
			return pb.NewMaintenanceClient(conn).Defragment(ctx, &pb.DefragmentRequest{})
		},
		"LeaseGrant": func() (fmt.Stringer, error) {
			return pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: leaseSeconds})
		},
		"Range": func() (fmt.Stringer, error) {
			return pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(secretKey)})
		},
	} {
		calls.Go(func() {
			if response, err := call(); err == nil {
				r.t.Errorf("%s granted %s to a stranger: %v", m.Name, name, response)
			}
		})
	}
	calls.Wait()
}
