package interop

// bulkheadctl over time: failures, tokens, and the commands that keep running.

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

func TestCtlFailsOver(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		cluster := harness.New(t, harness.Config{Size: 3, Binary: binary, Partitionable: true}).Start()
		first := cluster.Follower()
		rest := cluster.Others(first)
		kv := harness.ClientOf(t, rest...)
		ctl := ctlAt(t, clientURLsOf(append([]*harness.Member{first}, rest...)...)...)

		start := put(t, kv, "w/0", "v")
		watch := ctl.start("watch", "w/", "--prefix", "--rev", fmt.Sprint(start))
		watch.WaitForLog("w/0")
		holder := ctl.start("lock", "l", "--ttl=30")
		holder.WaitForLog("l/")
		lease := fmt.Sprintf("%016x", must(kv.Grant(harness.Context(t), 24))(t).ID)
		renewer := ctl.start("lease", "keep-alive", lease)
		renewer.WaitForLog("keepalived")

		first.Kill()
		renewals := strings.Count(renewer.Log(), "keepalived")
		ctl.ok("put", "w/1", "v")
		ctl.ok("del", "w/0")
		watch.WaitForLog("DELETE\nw/0\n\n")
		require.Equal(t, "PUT\nw/0\nv\nPUT\nw/1\nv\nDELETE\nw/0\n\n", watch.Log())
		harness.Eventually(t, "a renewal", func(context.Context) error {
			return expect(true, strings.Count(renewer.Log(), "keepalived") > renewals)
		})
		ctl.ok("lease", "revoke", lease)
		require.Zero(t, renewer.Wait().ExitCode())
		require.Contains(t, renewer.Log(), "expired or revoked")
		require.Zero(t, holder.interrupt(), holder.Log())
		require.Empty(t, get(t, kv, "l/", clientv3.WithPrefix()).Kvs)

		first.Start()
		first.Pause() // It accepts connections, and says nothing.
		ctl.ok("put", "paused", "v")
		first.Resume()
		cluster.Isolate(first)
		harness.Eventually(t, "no leader", func(context.Context) error { return expect(0, first.Status().Leader) })
		ctl.ok("put", "isolated", "v")
		require.EqualValues(t, 1, get(t, kv, "isolated").Kvs[0].Version)
	})
}

// forgetfulKV passes a request on to a real server, and then drops its client's connection.
type forgetfulKV struct {
	pb.UnimplementedKVServer
	real   pb.KVClient
	server *grpc.Server
	calls  atomic.Int32
}

func (f *forgetfulKV) hangUp(ctx context.Context, err error) error {
	if err == nil {
		f.calls.Add(1)
	}
	go f.server.Stop()
	<-ctx.Done()
	return ctx.Err()
}

func (f *forgetfulKV) Put(ctx context.Context, r *pb.PutRequest) (*pb.PutResponse, error) {
	return nil, f.hangUp(ctx, errorOf(f.real.Put(ctx, r)))
}

func (f *forgetfulKV) Txn(ctx context.Context, r *pb.TxnRequest) (*pb.TxnResponse, error) {
	return nil, f.hangUp(ctx, errorOf(f.real.Txn(ctx, r)))
}

func (f *forgetfulKV) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	return nil, f.hangUp(ctx, errorOf(f.real.Range(ctx, r)))
}

func TestCtlRepeatsAReadButNotAWrite(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	// On a loaded machine the second endpoint may win the race to connect. Then it starts over.
	throughForgetful := func(words ...string) (outcome commandOutcome, key string) {
		for attempt := range 20 {
			key = fmt.Sprint(words[0], attempt)
			put(t, m.Client(), key, "old")
			f := &forgetfulKV{real: pb.NewKVClient(m.Conn()), server: grpc.NewServer()}
			pb.RegisterKVServer(f.server, f)
			address := harness.Address(t)
			go f.server.Serve(must(net.Listen("tcp", address))(t))
			ctl := ctlAt(t, address, m.ClientURL)
			ctl.input = "\nput " + key + " new\n\n\n"
			outcome = ctl.run(ctlWords(strings.ReplaceAll(strings.Join(words, " "), "KEY", key))...)
			f.server.Stop()
			if f.calls.Load() > 0 {
				return outcome, key
			}
		}
		t.Fatal("the first endpoint was never used")
		return
	}
	for _, write := range [][]string{{"put", "KEY", "new"}, {"txn"}} {
		outcome, key := throughForgetful(write...)
		require.Equal(t, 1, outcome.code)
		require.Contains(t, outcome.stderr, "may or may not have taken effect")
		require.EqualValues(t, 2, get(t, m.Client(), key).Kvs[0].Version)
	}
	outcome, key := throughForgetful("get", "KEY")
	require.Equal(t, commandOutcome{stdout: key + "\nold\n"}, outcome)
}

func TestCtlSignsInAgain(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		m := startOne(t, binary, "--auth-token-ttl=2")
		ctx, b := harness.Context(t), bareOn(m.Conn())
		b.enableAuth(ctx, t)
		ctl := ctlAt(t, m.ClientURL).with("--user=alice:" + passwordOf("alice"))
		txn, watch := ctl.start("txn", "-i", "--debug"), ctl.start("watch", "-i")
		watch.send("nonsense")
		txn.WaitForLog("compares:")
		watch.WaitForLog("Invalid command")
		// A token lasts for as long as it is used, so each one is tried only once.
		for wait := 3 * time.Second; ; wait *= 2 {
			later := b.login(ctx, t, "alice")
			time.Sleep(wait)
			if b.read(later, "alice/k") != nil {
				break
			}
		}
		txn.send("\nput alice/k v\n\n")
		require.Zero(t, txn.Wait().ExitCode(), txn.Log())
		require.Contains(t, txn.Log(), invalidTokenText)
		require.NotContains(t, txn.Log(), passwordOf("alice"))
		watch.send("watch alice/k --rev 1")
		watch.WaitForLog("PUT\nalice/k\nv\n")
		watch.send("progress")
		watch.WaitForLog("progress notify: 2\n")
	})
}

func TestCtlLocksAndElections(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		m := startOne(t, binary)
		ctx, client, ctl := harness.Context(t), m.Client(), ctlAt(t, m.ClientURL)
		mutex := concurrency.NewMutex(must(concurrency.NewSession(client))(t), "l")
		require.NoError(t, mutex.Lock(ctx))
		quitter := ctl.start("lock", "l", "--ttl=60")
		waitForCount(t, client, "l/", 2)
		waiter := ctl.start("lock", "l", "--ttl=6")
		waitForCount(t, client, "l/", 3)
		require.Equal(t, 1, quitter.interrupt())
		waitForCount(t, client, "l/", 2)
		require.Empty(t, waiter.Log())
		require.NoError(t, mutex.Unlock(ctx))
		waiter.WaitForLog("l/")
		require.ErrorIs(t, mutex.TryLock(ctx), concurrency.ErrLocked)
		must(client.Revoke(ctx, clientv3.LeaseID(get(t, client, "l/", clientv3.WithPrefix()).Kvs[0].Lease)))(t)
		require.Equal(t, 1, waiter.Wait().ExitCode())
		require.Contains(t, waiter.Log(), "Error: session expired")

		theirs := ctl
		theirs.program = harness.EtcdTool("etcdctl")
		observer, reference := ctl.start("elect", "-l", "e"), theirs.start("elect", "-l", "e")
		one := theirs.start("elect", "e", "one")
		observer.WaitForLog("\none\n")
		reference.WaitForLog("\none\n")
		two := ctl.start("elect", "e", "two")
		waitForCount(t, client, "e/", 2)
		require.Empty(t, two.Log())
		require.Zero(t, one.interrupt())
		for _, each := range []runningCommand{two, observer, reference} {
			each.WaitForLog("\ntwo\n")
		}
		require.Equal(t, one.Log()+two.Log(), observer.Log())
		require.Equal(t, reference.Log(), observer.Log())
		require.Zero(t, observer.interrupt())
		require.Zero(t, two.interrupt())
		require.Empty(t, get(t, client, "e/", clientv3.WithPrefix()).Kvs)
	})
}

func TestCtlMirrorsFromEtcd(t *testing.T) {
	ctx := begin(t)
	source, destination := startOne(t, harness.ReferenceBinary()), harness.Single(t)
	putMany(t, source.Client(), "from/", 1005, "v")
	put(t, source.Client(), "other", "v")
	ctlAt(t, source.ClientURL).start("make-mirror", destination.ClientURL, "--prefix=from/", "--dest-prefix=to/", "--max-txn-ops=100")
	for count := int64(67); count <= 1005; count += 67 { // In steps, since each key waits for a sync.
		harness.Eventually(t, "more keys", func(ctx context.Context) error {
			response, err := destination.Client().Get(ctx, "to/", clientv3.WithPrefix(), clientv3.WithCountOnly())
			return expect(true, err == nil && response.Count >= count)
		})
	}
	source.Kill()
	source.Start()
	must(source.Client().Delete(ctx, "from/", clientv3.WithPrefix()))(t)
	must(source.Client().Txn(ctx).Then(clientv3.OpPut("from/a", "1"), clientv3.OpPut("from/b", "2")).Commit())(t)
	waitForCount(t, destination.Client(), "to/b", 1)
	kvs := get(t, destination.Client(), "", clientv3.WithPrefix()).Kvs
	require.Equal(t, []string{"to/a", "to/b"}, keysOf(kvs))
	require.Equal(t, kvs[0].ModRevision, kvs[1].ModRevision)
}

func TestCtlFindsTLSEndpointsInDNS(t *testing.T) {
	t.Parallel()
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	m := harness.New(t, harness.Config{Size: 1, CA: ca}).Start().Members[0]
	port := must(strconv.Atoi(must(url.Parse(m.ClientURL))(t).Port()))(t)
	dns := harness.ServeDNS(t, harness.Zone{SRV: map[string][]harness.SRV{
		"_etcd-client-ssl-x._tcp.ctl.test": {{Host: "127.0.0.1", Port: uint16(port)}},
		"_etcd-client-x._tcp.ctl.test":     {{Host: "127.0.0.1", Port: uint16(harness.Port(t))}}}})
	own := ca.Issue(harness.Cert{CN: "root"})
	ctl := ctlAt(t, harness.URL(t)).with("-d", "ctl.test", "--discovery-srv-name=x", "--discovery-dns-servers="+dns,
		"--cacert="+ca.CertFile, "--cert="+own.CertFile, "--key="+own.KeyFile)
	require.Equal(t, "OK\n", ctl.ok("put", "k", "v"))

	// The certificate is for the address, and not for the domain.
	strict := ctl.run("get", "k", "--insecure-discovery=false", "--command-timeout=2s")
	require.Equal(t, 1, strict.code)
	require.Contains(t, strict.stderr, "ignoring discovered insecure endpoint")
	require.Contains(t, strict.stderr, "Error: context deadline exceeded\n")
	m.Certs.Server.Overwrite(t, ca.Issue(harness.Cert{CN: "m", Hosts: []string{"ctl.test"}}))
	require.Equal(t, "k\nv\n", ctl.ok("get", "k", "--insecure-discovery=false"))
}

// requirePerfReport accepts either verdict, which depends on the machine.
func requirePerfReport(t *testing.T, m *harness.Member, flags ...string) {
	outcome := ctlAt(t, m.ClientURL).with("check", "perf", "--auto-compact", "--auto-defrag").run(flags...)
	require.Regexp(t, `^Compacting with revision \d{2,}\nCompacted .*\nDefragmenting .*\nDefragmented .*\n`+
		`.*Throughput.* \d+ writes/s\n.*Slowest request .*\n.*Stddev .*\n(PASS|FAIL)\n$`, outcome.stdout, outcome.stderr)
	require.Equal(t, strings.HasSuffix(outcome.stdout, "PASS\n"), outcome.code == 0)
	require.Empty(t, get(t, m.Client(), "", clientv3.WithPrefix()).Kvs)
}

func TestCtlChecks(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	requirePerfReport(t, m, "--duration=2s")
	before := m.Status().Header.Revision
	require.Regexp(t, `\nPASS: Approximate system memory used : -?\d+\.\d\d MB\.\n$`, ctlAt(t, m.ClientURL).ok("check", "datascale"))
	after := get(t, m.Client(), "", clientv3.WithPrefix())
	require.Empty(t, after.Kvs)
	require.Equal(t, before+10001, after.Header.Revision)
}

func TestCtlCompletionAndManual(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	ctl := commandLine{t: t, program: harness.CtlBinary()}
	// Each prints what it would offer at the end of $LINE. zsh's builtins need a terminal, so they are replaced.
	drivers := map[string]string{
		"bash": `source ./script; COMP_LINE=$LINE COMP_POINT=${#LINE}; _bulkheadctl; echo "${COMPREPLY[@]}"`,
		"fish": `source ./script; complete -C "$LINE"`,
		"zsh": `compdef() {}; compadd() { shift; print -- ${(M)@:#$PREFIX*} }; source ./script
			words=("${(@s: :)LINE}"); CURRENT=$#words PREFIX=$words[-1]; _bulkheadctl`,
	}
	for shell, driver := range drivers {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "script"), []byte(ctl.ok("completion", shell)), 0o600))
		for line, want := range map[string]string{"mem": "member", "--user get lease ti": "timetolive", "get k --pri": "--print-value-only",
			"endpoint status --cl": "--cluster", "get -w js": "json", "get --order D": "DESCEND"} {
			cmd := exec.Command(shell, "-c", driver)
			cmd.Dir, cmd.Env = dir, append(harness.Environ(), "HOME="+dir, "LINE=bulkheadctl "+line)
			output, err := cmd.CombinedOutput()
			require.Equal(t, want, strings.TrimSpace(string(output)), "%s: %s: %v", shell, line, err)
		}
	}
	groff := exec.Command("groff", "-man", "-Tascii", "-P-cbou", "-ww")
	groff.Stdin = strings.NewReader(ctl.ok("manual"))
	page := string(must(groff.CombinedOutput())(t))
	require.NotContains(t, page, "troff:")
	require.Contains(t, page, "role grant-permission ROLE")
	require.Contains(t, page, "--dial-timeout=DURATION")
}
