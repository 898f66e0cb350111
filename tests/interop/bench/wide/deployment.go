package wide

import (
	"context"
	"crypto/tls"
	"os/exec"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/bench/cpu"
	"bulkhead/tests/interop/harness"
)

// A route is how clients reach the members.
type route struct {
	name  string // Begins the names of its cases.
	json  bool
	tls   bool   // Mutual, for clients and peers, with RSA 2048 keys.
	auth  bool   // Clients send the token of a user who may read and write under keyRoot.
	proxy string // The server's subcommand that stands in front of the leader.
}

var (
	direct       = route{}
	overJSON     = route{name: "json-", json: true}
	overTLS      = route{name: "tls-", tls: true}
	withAuth     = route{name: "auth-", tls: true, auth: true}
	jsonWithAuth = route{name: "json-auth-", json: true, tls: true, auth: true}
	viaProxy     = route{name: "proxy-", proxy: "grpc-proxy"}
	viaGateway   = route{name: "gateway-", proxy: "gateway"}
	fromCtl      = route{name: "ctl-"}
)

const user, password = "app", "a password"

// A deployment is a cluster, and whatever its route needs.
type deployment struct {
	Conditions
	route
	cluster      *harness.Cluster
	clientTLS    *tls.Config
	token        string
	proxyProcess *harness.Process
	proxyURL     string
}

func (d *deployment) start(t testing.TB) {
	config := harness.Config{Size: 3, Binary: d.Server}
	if d.tls {
		config.CA = harness.NewCA(t, harness.Cert{CN: "ca", RSA: true})
	}
	d.cluster = harness.New(t, config).Start()
	leader := d.cluster.Leader()
	if d.tls {
		d.clientTLS = harness.TLSFor(leader.ClientURL)
	}
	for _, m := range d.cluster.Members {
		m.Conn() // Or the first case to ask for it would own it.
		d.warmUp(newClient(harness.Context(t), m.Conn()))
	}
	if d.auth {
		d.enableAuth(newClient(harness.Context(t), leader.Conn()))
		// etcd refuses JSON from a certificate that names a user.
		d.clientTLS = config.CA.ClientConfig(config.CA.Issue(harness.Cert{Hosts: []string{"localhost"}}))
	}
	if d.proxy != "" {
		d.startProxy(t, leader)
	}
}

// warmUp keeps the cost of a member's first requests out of the first case.
func (d *deployment) warmUp(c *client) {
	key := []byte(keyRoot + "warm")
	for range 1 + int(100*min(d.Scale, 1)) {
		c.put(key, key)
		c.get(&pb.RangeRequest{Key: key})
	}
}

func addRoot(c *client) {
	must(c.auth.UserAdd(c.ctx, &pb.AuthUserAddRequest{Name: "root", Password: password}))
	must(c.auth.RoleAdd(c.ctx, &pb.AuthRoleAddRequest{Name: "root"}))
	must(c.auth.UserGrantRole(c.ctx, &pb.AuthUserGrantRoleRequest{User: "root", Role: "root"}))
}

func permissionUnder(prefix string) *authpb.Permission {
	return &authpb.Permission{PermType: authpb.Permission_READWRITE, Key: []byte(prefix),
		RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix))}
}

// addUser adds a user with a role of the same name, which may read and write under keyRoot.
func addUser(c *client, name string) {
	must(c.auth.RoleAdd(c.ctx, &pb.AuthRoleAddRequest{Name: name}))
	must(c.auth.RoleGrantPermission(c.ctx, &pb.AuthRoleGrantPermissionRequest{Name: name, Perm: permissionUnder(keyRoot)}))
	must(c.auth.UserAdd(c.ctx, &pb.AuthUserAddRequest{Name: name, Password: password}))
	must(c.auth.UserGrantRole(c.ctx, &pb.AuthUserGrantRoleRequest{User: name, Role: name}))
}

func (d *deployment) enableAuth(c *client) {
	addRoot(c)
	addUser(c, user)
	must(c.auth.AuthEnable(c.ctx, &pb.AuthEnableRequest{}))
	d.token = c.logIn(user)
}

// startProxy gives the proxy only the leader, since the two servers' proxies choose among members differently.
func (d *deployment) startProxy(t testing.TB, leader *harness.Member) {
	address := harness.Address(t)
	cmd := exec.Command(d.Server, d.proxy, "start", "--listen-addr="+address,
		"--endpoints="+strings.TrimPrefix(leader.ClientURL, "http://"))
	if d.route == viaProxy {
		cmd.Args = append(cmd.Args, "--advertise-client-url="+address) // etcd's proxy dials this for its health checks.
	}
	cmd.Dir = harness.TempDir(t)
	d.proxyProcess, d.proxyURL = harness.Spawn(t, d.proxy, cmd), "http://"+address
	conn := harness.Dial(t, d.proxyURL)
	harness.Eventually(t, "the proxy", func(ctx context.Context) error {
		return catch(func() { d.warmUp(newClient(ctx, conn)) })
	})
}

// urls lists where clients connect, with the leader first or last.
func (d *deployment) urls(leaderLast bool) (urls []string) {
	if d.proxyURL != "" {
		return []string{d.proxyURL}
	}
	leader := d.cluster.Leader()
	for _, m := range d.cluster.Others(leader) {
		urls = append(urls, m.ClientURL)
	}
	if leaderLast {
		return append(urls, leader.ClientURL)
	}
	return append([]string{leader.ClientURL}, urls...)
}

// pids lists the processes whose CPU counts.
func (d *deployment) pids() (pids []int) {
	for _, m := range d.cluster.Members {
		pids = append(pids, m.Pids()...)
	}
	if d.proxyProcess != nil {
		pids = append(pids, d.proxyProcess.Pids()...)
	}
	return pids
}

// settle waits until the servers have finished their background work. The interval is longer than the 100 ms for
// which etcd puts off a commit, except in runs that are too small to measure anything.
func (d *deployment) settle() {
	interval := 120 * time.Millisecond
	if d.Scale < 0.05 {
		interval = 20 * time.Millisecond
	}
	check(cpu.Settle(d.pids(), interval))
}
