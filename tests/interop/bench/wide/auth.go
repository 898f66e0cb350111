package wide

// The scripts of the Auth service. Each names its users and roles after its case.

import (
	"slices"
	"strconv"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

func login(r *run) { r.measure(func(c *client, _ int) { c.logIn(user) }) }

func authStatus(r *run) {
	r.measure(func(c *client, _ int) {
		expect(must(c.auth.AuthStatus(c.ctx, &pb.AuthStatusRequest{})).Enabled == r.route.auth, "whether auth is on")
	})
}

// authEnableDisable must be root to turn auth off. Without a certificate to prove that, it logs in each time.
func authEnableDisable(r *run) {
	addRoot(r.admin)
	r.measure(func(c *client, _ int) {
		must(c.auth.AuthEnable(c.ctx, &pb.AuthEnableRequest{}))
		var token string
		if !r.tls {
			c.offTheClock(func() { token = c.logIn("root") })
		}
		must(c.auth.AuthDisable(withToken(c.ctx, token), &pb.AuthDisableRequest{}))
	})
}

// addPlainUser leaves out the password, whose hashing would be all that was measured.
func (c *client) addPlainUser(name string) {
	must(c.auth.UserAdd(c.ctx, &pb.AuthUserAddRequest{Name: name, Options: &authpb.UserAddOptions{NoPassword: true}}))
}

func (c *client) addRole(name string) {
	must(c.auth.RoleAdd(c.ctx, &pb.AuthRoleAddRequest{Name: name}))
}

func (c *client) deleteUser(name string) {
	must(c.auth.UserDelete(c.ctx, &pb.AuthUserDeleteRequest{Name: name}))
}

func (c *client) deleteRole(name string) {
	must(c.auth.RoleDelete(c.ctx, &pb.AuthRoleDeleteRequest{Role: name}))
}

// withAccounts makes a script that runs among some dozens of users and roles. The script gets the name of a user who
// has a password, and a role of that name with one permission.
func withAccounts(operate func(c *client, name string, accounts int)) func(*run) {
	return func(r *run) {
		name, others := r.spec.name, r.pick("users and roles", band{20, 40})
		addUser(r.admin, name)
		r.inParallel(others-1, func(c *client, n int) {
			c.addPlainUser(name + strconv.Itoa(n))
			c.addRole(name + strconv.Itoa(n))
		})
		r.measure(func(c *client, _ int) { operate(c, name, others) })
		for _, listed := range must(r.admin.auth.UserList(r.admin.ctx, &pb.AuthUserListRequest{})).Users {
			r.admin.deleteUser(listed)
			r.admin.deleteRole(listed)
		}
	}
}

// In these pairs of calls, the second fails unless the first took effect.

func userAddDelete(c *client, name string, _ int) {
	c.addPlainUser(name + "-new")
	c.deleteUser(name + "-new")
}

func roleAddDelete(c *client, name string, _ int) {
	c.addRole(name + "-new")
	c.deleteRole(name + "-new")
}

func userGrantRevoke(c *client, name string, _ int) {
	must(c.auth.UserGrantRole(c.ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name + "0"}))
	must(c.auth.UserRevokeRole(c.ctx, &pb.AuthUserRevokeRoleRequest{Name: name, Role: name + "0"}))
}

func roleGrantRevoke(c *client, name string, _ int) {
	permission := permissionUnder("/other/")
	must(c.auth.RoleGrantPermission(c.ctx, &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: permission}))
	must(c.auth.RoleRevokePermission(c.ctx, &pb.AuthRoleRevokePermissionRequest{Role: name, Key: permission.Key, RangeEnd: permission.RangeEnd}))
}

func userChangePassword(c *client, name string, _ int) {
	must(c.auth.UserChangePassword(c.ctx, &pb.AuthUserChangePasswordRequest{Name: name, Password: "another password"}))
}

func userGet(c *client, name string, _ int) {
	expect(slices.Equal(must(c.auth.UserGet(c.ctx, &pb.AuthUserGetRequest{Name: name})).Roles, []string{name}), "a user's roles")
}

func roleGet(c *client, name string, _ int) {
	permissions := must(c.auth.RoleGet(c.ctx, &pb.AuthRoleGetRequest{Role: name})).Perm
	expect(len(permissions) == 1 && string(permissions[0].Key) == keyRoot, "a role's permissions")
}

func userList(c *client, _ string, accounts int) {
	expect(len(must(c.auth.UserList(c.ctx, &pb.AuthUserListRequest{})).Users) == accounts, "the number of users")
}

func roleList(c *client, _ string, accounts int) {
	expect(len(must(c.auth.RoleList(c.ctx, &pb.AuthRoleListRequest{})).Roles) == accounts, "the number of roles")
}
