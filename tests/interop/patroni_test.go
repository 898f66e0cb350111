package interop

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// The lease is as short as newer Patroni releases allow. Durability of PostgreSQL itself is beside the point.
const patroniConfig = `
scope: shop
name: {name}
restapi: {listen: "{api}", connect_address: "{api}"}
etcd3: {hosts: "{hosts}"}
watchdog: {mode: "off"}
bootstrap:
  dcs: {ttl: 20, loop_wait: 2, retry_timeout: 8}
  initdb: [no-sync, no-locale, {auth: trust}]
postgresql:
  listen: "{postgres}"
  connect_address: "{postgres}"
  bin_dir: "{bin}"
  data_dir: "{dir}/data"
  pgpass: "{dir}/pgpass"
  basebackup: [no-sync, {checkpoint: fast}]
  parameters: {unix_socket_directories: "", fsync: "off", shared_buffers: 16MB, dynamic_shared_memory_type: mmap}
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
`

// patroniNode is Patroni and the PostgreSQL that it runs.
type patroniNode struct {
	*harness.Process
	t                             *testing.T
	name, dir, bin, api, postgres string
}

func startPatroni(t *testing.T, c *harness.Cluster, name string) *patroniNode {
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	require.NotEmpty(t, installed, "scripts/interop installs PostgreSQL")
	n := &patroniNode{
		t: t, name: name, dir: harness.TempDir(t), bin: filepath.Dir(installed[len(installed)-1]),
		api: harness.Address(t), postgres: harness.Address(t),
	}
	var hosts []string
	for _, m := range c.Members {
		hosts = append(hosts, strings.TrimPrefix(m.ClientURL, "http://"))
	}
	config := strings.NewReplacer("{name}", name, "{api}", n.api, "{hosts}", strings.Join(hosts, ","),
		"{postgres}", n.postgres, "{bin}", n.bin, "{dir}", n.dir).Replace(patroniConfig)
	require.NoError(t, os.WriteFile(filepath.Join(n.dir, "patroni.yml"), []byte(config), 0o644))

	cmd := exec.Command(tool(t, "patroni"), "patroni.yml")
	cmd.Dir, cmd.Env = n.dir, append(harness.Environ(), "HOME="+n.dir)
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		account := must(user.Lookup("nobody"))(t)
		uid, gid := must(strconv.Atoi(account.Uid))(t), must(strconv.Atoi(account.Gid))(t)
		require.NoError(t, os.Chown(n.dir, uid, gid))
		require.NoError(t, os.Chown(filepath.Join(n.dir, "patroni.yml"), uid, gid))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
	}
	harness.AtExit(t, n.stopPostgres)
	n.Process = harness.Spawn(t, name, cmd)
	return n
}

// stopPostgres is needed because Patroni detaches the server. SIGQUIT is its crash that leaves no shared memory behind.
func (n *patroniNode) stopPostgres() {
	pidFile := filepath.Join(n.dir, "data", "postmaster.pid")
	harness.Poll(func(context.Context) error {
		text, _ := os.ReadFile(pidFile)
		var pid int
		fmt.Sscan(string(text), &pid)
		if cwd, _ := os.Readlink(fmt.Sprintf("/proc/%d/cwd", pid)); !strings.HasSuffix(cwd, filepath.Base(n.dir)+"/data") {
			return nil
		}
		syscall.Kill(pid, syscall.SIGQUIT)
		return fmt.Errorf("process %d is still running", pid)
	})
}

// waitForRole takes "primary" or "replica".
func (n *patroniNode) waitForRole(role string) {
	n.t.Helper()
	harness.Eventually(n.t, n.name+" to be the "+role, func(ctx context.Context) error {
		reply, err := tryHTTP(ctx, httpClient, "GET", "http://"+n.api+"/"+role, "")
		if err == nil && reply.status != 200 {
			err = fmt.Errorf("HTTP %d: %s", reply.status, reply.body)
		}
		return err
	})
}

// waitForSQL repeats a statement until it gives the wanted output.
func (n *patroniNode) waitForSQL(statement, want string) {
	n.t.Helper()
	host, port, _ := net.SplitHostPort(n.postgres)
	harness.Eventually(n.t, statement, func(ctx context.Context) error {
		cmd := exec.CommandContext(ctx, filepath.Join(n.bin, "psql"), "-XAtq", "-h", host, "-p", port, "-U", "postgres", "-c", statement)
		cmd.Env = harness.Environ()
		output, err := cmd.Output()
		if err != nil {
			return err
		}
		return expect(want, strings.TrimSpace(string(output)))
	})
}

func TestPatroni(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3)
	first := startPatroni(t, c, "first")
	first.waitForRole("primary")
	second := startPatroni(t, c, "second")
	second.waitForRole("replica")
	require.Equal(t, "first", valueOf(t, c.Client(), "/service/shop/leader"))
	first.waitForSQL("CREATE TABLE IF NOT EXISTS orders AS SELECT 1 AS id", "")
	second.waitForSQL("SELECT id FROM orders", "1")

	// Nobody resigns: the primary's lease has to expire, and under a new leader of the store at that.
	first.Kill()
	first.stopPostgres()
	c.Leader().Kill()
	second.waitForRole("primary")
	second.waitForSQL("UPDATE orders SET id = 2 RETURNING id", "2")
	require.Equal(t, "second", valueOf(t, c.Leader().Client(), "/service/shop/leader"))
}
