package interop

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"bulkhead/tests/interop/harness"
)

func TestAuthByCommonName(t *testing.T) {
	ctx := begin(t)
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	m := harness.New(t, harness.Config{Size: 1, CA: ca, Flags: []string{cheapHashes}}).Start().Members[0]
	dial := func(name string) *grpc.ClientConn {
		harness.UseTLS(t, m.ClientURL, ca.ClientConfig(ca.Issue(harness.Cert{CN: name})))
		return harness.Dial(t, m.ClientURL)
	}
	post := func(name, path string, headers ...string) httpReply {
		transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: ca.ClientConfig(ca.Issue(harness.Cert{CN: name}))}
		return must(tryHTTP(ctx, &http.Client{Transport: transport}, http.MethodPost, m.ClientURL+path, `{"key":"YWxpY2Uvaw=="}`, headers...))(t)
	}
	require.Equal(t, http.StatusOK, post("alice", "/v3/kv/range").status)
	conn := dial("alice")
	root, alice, unknown := bareOn(dial("root")), bareOn(conn), bareOn(dial("unknown"))
	root.enableAuth(ctx, t)

	alice.requireAlive(ctx, t)
	must(v3lockpb.NewLockClient(conn).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("alice/lock")}))(t)
	requireDenied(t, errorOf(alice.UserList(ctx, &pb.AuthUserListRequest{})))
	must(root.RoleAdd(ctx, &pb.AuthRoleAddRequest{Name: "more"}))(t)
	alice.requireAlive(ctx, t)
	requireDenied(t, unknown.write(ctx, "alice/k"))
	requireStatus(t, codes.FailedPrecondition, "etcdserver: user name not found", errorOf(unknown.UserList(ctx, &pb.AuthUserListRequest{})))

	// A token comes first, even a bad one.
	token := root.token(ctx, t, "alice")
	root.requireAlive(withToken(ctx, token), t)
	root.requireDead(withToken(ctx, "bad"), t)
	requireStatus(t, codes.InvalidArgument, nobodyText, root.read(metadata.AppendToOutgoingContext(ctx, "grpcgateway-accept", "*/*"), "k"))

	for _, path := range []string{"/v3/kv/range", "/v3beta/kv/range"} {
		require.Equal(t, http.StatusBadRequest, post("root", path).status, path)
	}
	refusal := post("alice", "/v3/kv/range", "Authorization", token)
	require.Equal(t, http.StatusBadRequest, refusal.status)
	require.Equal(t, "CommonName of client sending a request against gateway will be ignored and not used as expected\n", refusal.body)
	require.Equal(t, http.StatusOK, post("", "/v3/kv/range", "Authorization", token).status)
	require.Contains(t, post("", "/v3/kv/range").body, nobodyText)
}

func TestAuthCommonNameNeedsClientCertAuth(t *testing.T) {
	ctx := begin(t)
	config := harness.Config{Size: 1, CA: harness.NewCA(t, harness.Cert{CN: "ca"}), Flags: []string{cheapHashes, "--client-cert-auth=false"}}
	root := bareOn(harness.New(t, config).Start().Members[0].Conn())
	root.enableAuth(ctx, t)
	requireStatus(t, codes.InvalidArgument, nobodyText, root.read(ctx, "k"))
}
