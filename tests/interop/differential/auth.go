package differential

import (
	"context"
	"encoding/base64"
	"net/http"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// One round in three has users and roles, and makes each request as one of them, or as nobody.
const authRoundEvery = 3

const authService = "etcdserverpb.Auth"

var (
	enableMethod         = newMethod(authService, "AuthEnable", &pb.AuthEnableResponse{}, "auth/enable")
	disableMethod        = newMethod(authService, "AuthDisable", &pb.AuthDisableResponse{}, "auth/disable")
	authStatusMethod     = newMethod(authService, "AuthStatus", &pb.AuthStatusResponse{}, "auth/status")
	userAddMethod        = newMethod(authService, "UserAdd", &pb.AuthUserAddResponse{}, "auth/user/add")
	userGetMethod        = newMethod(authService, "UserGet", &pb.AuthUserGetResponse{}, "auth/user/get")
	userListMethod       = newMethod(authService, "UserList", &pb.AuthUserListResponse{}, "auth/user/list")
	userDeleteMethod     = newMethod(authService, "UserDelete", &pb.AuthUserDeleteResponse{}, "auth/user/delete")
	changePasswordMethod = newMethod(authService, "UserChangePassword", &pb.AuthUserChangePasswordResponse{}, "auth/user/changepw")
	grantRoleMethod      = newMethod(authService, "UserGrantRole", &pb.AuthUserGrantRoleResponse{}, "auth/user/grant")
	revokeRoleMethod     = newMethod(authService, "UserRevokeRole", &pb.AuthUserRevokeRoleResponse{}, "auth/user/revoke")
	roleAddMethod        = newMethod(authService, "RoleAdd", &pb.AuthRoleAddResponse{}, "auth/role/add")
	roleGetMethod        = newMethod(authService, "RoleGet", &pb.AuthRoleGetResponse{}, "auth/role/get")
	roleListMethod       = newMethod(authService, "RoleList", &pb.AuthRoleListResponse{}, "auth/role/list")
	roleDeleteMethod     = newMethod(authService, "RoleDelete", &pb.AuthRoleDeleteResponse{}, "auth/role/delete")
	permitMethod         = newMethod(authService, "RoleGrantPermission", &pb.AuthRoleGrantPermissionResponse{}, "auth/role/grant")
	forbidMethod         = newMethod(authService, "RoleRevokePermission", &pb.AuthRoleRevokePermissionResponse{}, "auth/role/revoke")
)

// revokingMethods can take a right to read away.
var revokingMethods = []*method{enableMethod, userDeleteMethod, revokeRoleMethod, roleDeleteMethod, permitMethod, forbidMethod}

// closeRevocableStreams ends every watch stream but root's, because etcd keeps a watcher that has lost its right.
func (s *session) closeRevocableStreams(ctx context.Context, o *outcome) error {
	for slot, w := range s.streams {
		if w == nil || w.byRoot {
			continue
		}
		if err := w.settle(ctx, s.head, o); err != nil {
			return err
		}
		w.cancel()
		s.streams[slot] = nil
	}
	return nil
}

// tokens gives every call of a session the token of the user whose step is being played.
type tokens struct {
	byUser  map[string]string
	current string
}

func (k *tokens) attach(ctx context.Context) context.Context {
	if k.current == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "token", k.current)
}

func (k *tokens) dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, response any,
			conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
		) error {
			return invoke(k.attach(ctx), method, request, response, conn, options...)
		}),
		grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn,
			method string, open grpc.Streamer, options ...grpc.CallOption,
		) (grpc.ClientStream, error) {
			return open(k.attach(ctx), desc, conn, method, options...)
		}),
	}
}

func (k *tokens) authorize(request *http.Request) {
	if k.current != "" {
		request.Header.Set("Authorization", k.current)
	}
}

// as plays a step with the last token that a user got, alive or not. A user who never got one is nobody.
type as struct {
	user string
	step
}

func (a as) play(ctx context.Context, s *session, o *outcome) error {
	s.tokens.current = s.tokens.byUser[a.user]
	err := a.step.play(ctx, s, o)
	s.tokens.current = ""
	o.detail += " (as " + a.user + ")"
	return err
}

type login struct{ request *pb.AuthenticateRequest }

func (l login) play(ctx context.Context, s *session, o *outcome) error {
	o.kind = "gRPC Authenticate"
	response, err := pb.NewAuthClient(s.conn).Authenticate(ctx, resolve(s, l.request, o))
	if err == nil {
		s.tokens.byUser[l.request.Name] = response.Token
		maskText(&response.Token)
		s.record(l.request, response, o)
	}
	return err
}

var (
	userNames = []string{"ann", "ben", "çem"}
	roleNames = []string{"r1", "r2", "r3"}
)

func (g *generator) userName() string {
	return pick(g, pick(g, userNames...), pick(g, userNames...), pick(g, userNames...), pick(g, "", "unknown", "keyless"))
}

func (g *generator) roleName() string {
	if g.percent(10) {
		return pick(g, "", "unknown", "root")
	}
	return pick(g, roleNames...)
}

// by makes the steps that add adds a user's.
func (g *generator) by(user string, add func()) {
	first := len(g.steps)
	add()
	for i := first; i < len(g.steps); i++ {
		g.steps[i] = as{user, g.steps[i]}
	}
}

func (g *generator) login(user, password string) {
	g.add(login{&pb.AuthenticateRequest{Name: user, Password: password}})
}

func (g *generator) enable() {
	g.call(enableMethod, &pb.AuthEnableRequest{})
	for _, user := range append([]string{"root"}, userNames...) {
		g.login(user, "p")
	}
}

func (g *generator) setUpAuth() {
	g.noInvertedRanges = true
	g.call(enableMethod, &pb.AuthEnableRequest{})
	for _, user := range append([]string{"root"}, userNames...) {
		g.call(userAddMethod, &pb.AuthUserAddRequest{Name: user, Password: "p"})
	}
	g.call(userAddMethod, &pb.AuthUserAddRequest{Name: "keyless", Options: &authpb.UserAddOptions{NoPassword: true}})
	g.call(enableMethod, &pb.AuthEnableRequest{})
	g.call(grantRoleMethod, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"})
	for i, role := range roleNames {
		g.call(roleAddMethod, &pb.AuthRoleAddRequest{Name: role})
		g.call(grantRoleMethod, &pb.AuthUserGrantRoleRequest{User: userNames[i], Role: role})
		for range 3 {
			g.permit(role)
		}
	}
	g.enable()
}

// permit revokes first unless the range is the only one that this round starts at its key. Otherwise
// etcd may keep the old permission beside the new one.
func (g *generator) permit(role string) {
	key, end := g.keyRange()
	if g.percent(5) {
		key, end = end, key
	}
	if g.percent(15) {
		key, end = []byte("lock"), []byte("locl")
	} else {
		g.call(forbidMethod, &pb.AuthRoleRevokePermissionRequest{Role: role, Key: key, RangeEnd: end})
	}
	request := &pb.AuthRoleGrantPermissionRequest{Name: role}
	if !g.percent(2) {
		request.Perm = &authpb.Permission{Key: key, RangeEnd: end, PermType: authpb.Permission_Type(pick(g, 2, g.enum(3)))}
	}
	g.call(permitMethod, request)
	g.permissions = append(g.permissions, &pb.AuthRoleRevokePermissionRequest{Role: role, Key: key, RangeEnd: end})
	// Beyond twelve, etcd's sort no longer keeps those of one key in order.
	if len(g.permissions) > 11 {
		g.by("root", func() { g.call(forbidMethod, g.permissions[0]) })
		g.permissions = g.permissions[1:]
	}
}

func (g *generator) manageUsers() {
	user, role := g.userName(), g.roleName()
	call := func(m *method, request proto.Message) func() { return func() { g.call(m, request) } }
	notAHash := pick(g, "", "!", "YQ", base64.StdEncoding.EncodeToString([]byte("p")))
	g.oneOf(
		choice{8, call(userAddMethod, &pb.AuthUserAddRequest{Name: user, Password: pick(g, "p", "p", "p", "")})},
		choice{2, call(userDeleteMethod, &pb.AuthUserDeleteRequest{Name: user})},
		choice{4, call(changePasswordMethod, &pb.AuthUserChangePasswordRequest{Name: user, Password: pick(g, "p", "p", "p", "q", ""), HashedPassword: notAHash})},
		choice{14, call(grantRoleMethod, &pb.AuthUserGrantRoleRequest{User: user, Role: role})},
		choice{8, call(revokeRoleMethod, &pb.AuthUserRevokeRoleRequest{Name: user, Role: pick(g, role, "root")})},
		choice{6, call(roleAddMethod, &pb.AuthRoleAddRequest{Name: role})},
		choice{1, call(roleDeleteMethod, &pb.AuthRoleDeleteRequest{Role: role})},
		choice{20, func() { g.permit(role) }},
		choice{1, call(userDeleteMethod, &pb.AuthUserDeleteRequest{Name: "root"})},
		choice{1, call(revokeRoleMethod, &pb.AuthUserRevokeRoleRequest{Name: "root", Role: "root"})},
	)
}

func (g *generator) lookAtUsers() {
	g.oneOf(
		choice{3, func() {
			g.call(userGetMethod, &pb.AuthUserGetRequest{Name: pick(g, "root", "unknown", pick(g, userNames...))})
		}},
		choice{4, func() { g.call(roleGetMethod, &pb.AuthRoleGetRequest{Role: g.roleName()}) }},
		choice{1, func() { g.call(userListMethod, &pb.AuthUserListRequest{}) }},
		choice{1, func() { g.call(roleListMethod, &pb.AuthRoleListRequest{}) }},
		choice{2, func() { g.call(authStatusMethod, &pb.AuthStatusRequest{}) }},
	)
}

// withAuth leaves out the requests that have two faults, which the servers may name in either order,
// and a stranger's write that touches no key. docs/compatibility.md lists both.
func (g *generator) withAuth() {
	user := pick(g, "root", "nobody", pick(g, userNames...), pick(g, userNames...), pick(g, userNames...), pick(g, userNames...))
	by := func(user string, add func()) func() { return func() { g.by(user, add) } }
	txn := g.txn(0)
	txn.Compare = append(txn.Compare, &pb.Compare{Key: g.key()})
	g.oneOf(
		choice{150, by(user, func() { g.call(putMethod, g.put()) })},
		choice{150, by(user, func() { g.call(rangeMethod, g.rangeRequest()) })},
		choice{40, by(user, func() { g.call(deleteMethod, g.deleteRange()) })},
		choice{150, by(user, func() { g.call(txnMethod, txn) })},
		choice{25, by(user, g.rangeStream)},
		choice{5, by(user, g.compact)},
		choice{100, by(user, g.lease)},
		choice{30, by(user, g.lockOrElection)},
		choice{10, by(user, func() { g.hashKV(g.revision()) })},
		choice{5, by(user, g.watchAnew)},
		choice{20, by(user, g.watchMore)},
		choice{3, by(user, g.jsonWatch)},
		choice{5, by("root", g.administer)},
		choice{70, by(user, g.lookAtUsers)},
		choice{70, by("root", g.manageUsers)},
		choice{15, by(user, g.manageUsers)},
		choice{25, func() { g.login(g.userName(), pick(g, "p", "p", "p", "q", "")) }},
		choice{1, func() {
			g.by(user, func() { g.call(disableMethod, &pb.AuthDisableRequest{}) })
			g.login("root", "p")
			g.by(user, func() { g.call(putMethod, g.put()) })
			g.enable()
		}},
	)
}
