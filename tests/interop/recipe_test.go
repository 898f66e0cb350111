package interop

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/client/v3/mirror"
	"go.etcd.io/etcd/client/v3/namespace"
	"go.etcd.io/etcd/client/v3/naming/endpoints"
	"go.etcd.io/etcd/client/v3/naming/resolver"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"

	"bulkhead/tests/interop/harness"
)

func newSession(t testing.TB, client *clientv3.Client) *concurrency.Session {
	session := must(concurrency.NewSession(client))(t)
	t.Cleanup(session.Orphan)
	return session
}

// concurrently runs each(0) to each(count-1) at once, and requires that none fails.
func concurrently(t testing.TB, count int, each func(i int) error) {
	t.Helper()
	done := make(chan error, count)
	for i := range count {
		go func() { done <- each(i) }()
	}
	var errs []error
	for range count {
		errs = append(errs, <-done)
	}
	require.NoError(t, errors.Join(errs...))
}

func clientsOf(c *harness.Cluster) (clients []*clientv3.Client) {
	for _, m := range c.Members {
		clients = append(clients, m.Client())
	}
	return clients
}

func TestRecipeMutex(t *testing.T) {
	ctx := begin(t)
	clients := clientsOf(harness.Start(t, 3))
	const workers, turns = 6, 5
	var sessions []*concurrency.Session
	for i := range workers {
		sessions = append(sessions, newSession(t, clients[i%len(clients)]))
	}
	put(t, clients[0], "tally", "")
	concurrently(t, workers, func(i int) error {
		mutex, client := concurrency.NewMutex(sessions[i], "mutex"), sessions[i].Client()
		for range turns {
			if err := mutex.Lock(ctx); err != nil {
				return err
			}
			// Only the mutex keeps this read and write together.
			tally, err := client.Get(ctx, "tally")
			if err != nil {
				return err
			}
			if err := errors.Join(errorOf(client.Put(ctx, "tally", string(tally.Kvs[0].Value)+"|")), mutex.Unlock(ctx)); err != nil {
				return err
			}
		}
		return nil
	})
	require.Len(t, valueOf(t, clients[0], "tally"), workers*turns)
}

func TestRecipeElection(t *testing.T) {
	ctx := begin(t)
	clients := clientsOf(harness.Start(t, 3))
	aliceSession := newSession(t, clients[0])
	alice, bob := concurrency.NewElection(aliceSession, "office"), concurrency.NewElection(newSession(t, clients[1]), "office")
	observer := concurrency.NewElection(newSession(t, clients[2]), "office").Observe(ctx)
	observed := func() string { return string(receive(t, observer).Kvs[0].Value) }

	require.NoError(t, alice.Campaign(ctx, "alice"))
	require.Equal(t, "alice", observed())
	elected := inBackground(func() (any, error) { return nil, bob.Campaign(ctx, "bob") })
	waitForCount(t, clients[0], "office/", 2)
	require.NoError(t, alice.Proclaim(ctx, "still alice"))
	require.Equal(t, "still alice", observed())
	require.Empty(t, elected)

	require.NoError(t, aliceSession.Close())
	must(await(t, elected))(t)
	require.Equal(t, "bob", observed())
	require.Equal(t, concurrency.ErrElectionNotLeader, alice.Proclaim(ctx, "too late"))
	require.NoError(t, bob.Resign(ctx))
	require.Equal(t, concurrency.ErrElectionNoLeader, errorOf(bob.Leader(ctx)))
}

func TestRecipeSTM(t *testing.T) {
	ctx := begin(t)
	clients := clientsOf(harness.Start(t, 3))
	isolations := []concurrency.Isolation{concurrency.SerializableSnapshot, concurrency.Serializable, concurrency.RepeatableReads}
	const accounts, workers, transfers = 3, 6, 10
	account := func(i int) string { return fmt.Sprint("account/", i%accounts) }
	for i := range accounts {
		put(t, clients[0], account(i), "0")
	}
	for _, client := range clients {
		get(t, client, account(0))
	}
	add := func(stm concurrency.STM, key string, amount int) {
		balance, _ := strconv.Atoi(stm.Get(key))
		stm.Put(key, strconv.Itoa(balance+amount))
	}
	want := map[string]int{}
	for i := range workers {
		want[account(i)] -= transfers * i
		want[account(i+1)] += transfers * i
	}
	concurrently(t, workers, func(i int) (err error) {
		for n := 0; n < transfers && err == nil; n++ {
			_, err = concurrency.NewSTM(clients[i%len(clients)], func(stm concurrency.STM) error {
				add(stm, account(i), -i)
				add(stm, account(i+1), i)
				return nil
			}, concurrency.WithAbortContext(ctx), concurrency.WithIsolation(isolations[i/2]))
		}
		return err
	})
	for key, balance := range want {
		require.Equal(t, strconv.Itoa(balance), valueOf(t, clients[0], key), key)
	}
}

func TestRecipeNamespace(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	kv, watcher, leases := namespace.NewKV(client, "ns/"), namespace.NewWatcher(client, "ns/"), namespace.NewLease(client, "ns/")
	lease := expiringKey(ctx, t, client, "outside", longTTL)
	put(t, kv, "k", "v", clientv3.WithLease(lease))
	require.Equal(t, "v", valueOf(t, client, "ns/k"))
	require.Equal(t, [][]byte{[]byte("k")}, must(leases.TimeToLive(ctx, lease, clientv3.WithAttachedKeys()))(t).Keys)
	response := must(kv.Txn(ctx).If(clientv3.Compare(clientv3.Value("k"), "=", "v")).Then(clientv3.OpDelete("", clientv3.WithFromKey())).Commit())(t)
	require.True(t, response.Succeeded)
	requireEvents(t, watcher.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1)), "put k=v@3", "delete k@4")
	require.Equal(t, []string{"outside"}, keysOf(get(t, client, "", clientv3.WithPrefix()).Kvs))
}

func TestRecipeMirror(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	keys := putMany(t, client, "m/", 2500, "v") // The syncer reads 1000 at a time.
	revision := put(t, client, "other", "v")
	syncer := mirror.NewSyncer(client, "m/", 0)
	pages, errs := syncer.SyncBase(ctx)
	put(t, client, "m/new", "v")
	must(client.Delete(ctx, keys[2400]))(t)

	var copied []string
	for page := range pages {
		copied = append(copied, keysOf(page.Kvs)...)
	}
	require.NoError(t, <-errs)
	require.Equal(t, keys, copied)
	requireEvents(t, syncer.SyncUpdates(ctx), fmt.Sprint("put m/new=v@", revision+1), fmt.Sprint("delete m/2400@", revision+2))
}

func TestRecipeNameResolver(t *testing.T) {
	ctx := begin(t)
	client := harness.Single(t).Client()
	manager := must(endpoints.NewManager(client, "service"))(t)
	register := func(name string) (string, clientv3.LeaseID) {
		address, server := harness.Address(t), grpc.NewServer()
		healthpb.RegisterHealthServer(server, health.NewServer())
		go server.Serve(must(net.Listen("tcp", address))(t))
		t.Cleanup(server.Stop)
		lease := must(client.Grant(ctx, longTTL))(t).ID
		require.NoError(t, manager.AddEndpoint(ctx, "service/"+name, endpoints.Endpoint{Addr: address}, clientv3.WithLease(lease)))
		return address, lease
	}
	first, lease := register("first")
	service := healthpb.NewHealthClient(harness.Dial(t, "etcd:///service", grpc.WithResolvers(must(resolver.NewBuilder(client))(t))))
	waitForCallsToReach := func(address string) {
		harness.Eventually(t, "calls to reach "+address, func(ctx context.Context) error {
			var answered peer.Peer
			if _, err := service.Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Peer(&answered)); err != nil {
				return err
			}
			return expect(address, answered.Addr.String())
		})
	}
	waitForCallsToReach(first)
	second, _ := register("second")
	must(client.Revoke(ctx, lease))(t)
	waitForCallsToReach(second)
}
