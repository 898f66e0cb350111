package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

// requireClientCarriesOn checks that an official client with every endpoint fails no call, though one member
// refuses them all. It takes turns among the endpoints, so each kind of call meets that member.
func requireClientCarriesOn(ctx context.Context, t *testing.T, c *harness.Cluster) {
	config := clientv3.Config{
		Username: "alice", Password: passwordOf("alice"), Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	}
	for _, m := range c.Members {
		config.Endpoints = append(config.Endpoints, m.ClientURL)
	}
	client := must(clientv3.New(config))(t)
	defer client.Close()
	for range 2 * len(c.Members) {
		must(client.Authenticate(ctx, config.Username, config.Password))(t)
		must(client.AuthStatus(ctx))(t)
		lease := must(client.Grant(ctx, longTTL))(t).ID
		revision := put(t, client, "alice/carried", "v", clientv3.WithLease(lease))
		require.Equal(t, "v", valueOf(t, client, "alice/carried"))
		must(client.Txn(ctx).Then(clientv3.OpGet("alice/carried")).Commit())(t)
		must(client.KeepAliveOnce(ctx, lease))(t)
		watcher := clientv3.NewWatcher(client) // Each has a stream of its own.
		require.NotEmpty(t, receive(t, watcher.Watch(ctx, "alice/carried", clientv3.WithRev(revision))).Events)
		watcher.Close()
	}
}
