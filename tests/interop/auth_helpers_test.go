package interop

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"bulkhead/tests/interop/harness"
)

const (
	cheapHashes      = "--bcrypt-cost=4"
	deniedText       = "etcdserver: permission denied"
	invalidTokenText = "etcdserver: invalid auth token"
	nobodyText       = "etcdserver: user name is empty"
	oldRevisionText  = "etcdserver: revision of auth store is old"
	loginFailedText  = "etcdserver: authentication failed, invalid user ID or password"
)

// bare has the generated clients, which never log in or retry by themselves.
type bare struct {
	pb.AuthClient
	pb.KVClient
	pb.LeaseClient
	pb.WatchClient
	pb.MaintenanceClient
}

func bareOn(conn *grpc.ClientConn) bare {
	return bare{pb.NewAuthClient(conn), pb.NewKVClient(conn), pb.NewLeaseClient(conn), pb.NewWatchClient(conn), pb.NewMaintenanceClient(conn)}
}

func withToken(ctx context.Context, token string) context.Context {
	return metadata.NewOutgoingContext(ctx, metadata.Pairs("token", token))
}

func passwordOf(user string) string { return user + "'s pässword" }

// addUser gives the user a role of the same name.
func (b bare) addUser(ctx context.Context, t testing.TB, name string) {
	t.Helper()
	must(b.UserAdd(ctx, &pb.AuthUserAddRequest{Name: name, Password: passwordOf(name)}))(t)
	must(b.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: name}))(t)
	must(b.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name}))(t)
}

// permit takes a prefix that ends in "/".
func (b bare) permit(ctx context.Context, t testing.TB, role, prefix string, kind authpb.Permission_Type) {
	t.Helper()
	permission := &authpb.Permission{PermType: kind, Key: []byte(prefix), RangeEnd: []byte(prefix[:len(prefix)-1] + "0")}
	must(b.RoleGrantPermission(ctx, &pb.AuthRoleGrantPermissionRequest{Name: role, Perm: permission}))(t)
}

// enableAuth makes root, and alice, who may use the keys under "alice/".
func (b bare) enableAuth(ctx context.Context, t testing.TB) {
	t.Helper()
	b.addUser(ctx, t, "root")
	b.addUser(ctx, t, "alice")
	b.permit(ctx, t, "alice", "alice/", authpb.Permission_READWRITE)
	must(b.AuthEnable(ctx, &pb.AuthEnableRequest{}))(t)
}

func (b bare) token(ctx context.Context, t testing.TB, user string) string {
	t.Helper()
	return must(b.Authenticate(ctx, &pb.AuthenticateRequest{Name: user, Password: passwordOf(user)}))(t).Token
}

// login returns a context whose calls are the user's.
func (b bare) login(ctx context.Context, t testing.TB, user string) context.Context {
	t.Helper()
	return withToken(ctx, b.token(ctx, t, user))
}

func (b bare) read(ctx context.Context, key string) error {
	return errorOf(b.Range(ctx, &pb.RangeRequest{Key: []byte(key)}))
}

func (b bare) readLocally(ctx context.Context, key string) error {
	return errorOf(b.Range(ctx, &pb.RangeRequest{Key: []byte(key), Serializable: true}))
}

func (b bare) write(ctx context.Context, key string) error {
	return errorOf(b.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte("v")}))
}

// singleWithAuth starts one member and calls enableAuth.
func singleWithAuth(ctx context.Context, t testing.TB, flags ...string) (*harness.Member, bare) {
	t.Helper()
	m := harness.Single(t, append(flags, cheapHashes)...)
	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	return m, b
}

func requireDenied(t testing.TB, err error) {
	t.Helper()
	requireStatus(t, codes.PermissionDenied, deniedText, err)
}

// requireDead checks that a token serves for neither reads nor writes.
func (b bare) requireDead(ctx context.Context, t testing.TB) {
	t.Helper()
	requireStatus(t, codes.Unauthenticated, invalidTokenText, b.read(ctx, "alice/k"))
	requireStatus(t, codes.Unauthenticated, invalidTokenText, b.write(ctx, "alice/k"))
}

func (b bare) requireAlive(ctx context.Context, t testing.TB) {
	t.Helper()
	require.NoError(t, b.readLocally(ctx, "alice/k"))
	require.NoError(t, b.write(ctx, "alice/k"))
	requireDenied(t, b.write(ctx, "other/k"))
}

// clientAs is an official client that logs in by itself.
func clientAs(t testing.TB, m *harness.Member, user string) *clientv3.Client {
	t.Helper()
	client := must(clientv3.New(clientv3.Config{
		Endpoints: []string{m.ClientURL}, Username: user, Password: passwordOf(user),
		Logger: zap.NewNop(), DialOptions: []grpc.DialOption{grpc.WithNoProxy()},
	}))(t)
	t.Cleanup(func() { client.Close() })
	return client
}

// subjectIsEtcd is true while the tests themselves are being checked.
func subjectIsEtcd() bool { return harness.ServerBinary() == harness.ReferenceBinary() }
