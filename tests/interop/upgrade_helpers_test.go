package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

var upgradeOrder = []string{"wal", "apply", "raft", "api", "supervisor"}

// patientFlags keep a loaded machine from causing an election or a rejection by itself.
var patientFlags = []string{"--election-timeout=3000", "--disk-stall-timeout=5s", "--upgrade-timeout=40s"}

func programOf(component string) string {
	return strings.TrimSuffix("bulkhead-"+component, "-supervisor")
}

// firstBuild is the program under test, and nextBuild what tests/e2e/upgrade makes.
func firstBuild(program string) string {
	return filepath.Join(filepath.Dir(harness.ServerBinary()), program)
}
func nextBuild(program string) string { return firstBuild("../tests/next/" + program) }

// installed is a member that runs from a folder of its own.
type installed struct {
	*harness.Member
	t   *testing.T
	dir string
}

func startInstalled(t *testing.T, config harness.Config, adjust func(*installed)) (*harness.Cluster, []*installed) {
	c := harness.New(t, config)
	var members []*installed
	for _, member := range c.Members {
		m := &installed{member, t, harness.TempDir(t)}
		for _, component := range upgradeOrder {
			m.install(component, firstBuild(programOf(component)))
		}
		m.Binary = m.path("supervisor")
		if adjust != nil {
			adjust(m)
		}
		members = append(members, m)
	}
	c.Start()
	for _, m := range members {
		m.ExpectExit() // Crashes are counted by `component list` instead.
	}
	return c, members
}

func (m *installed) path(component string) string { return filepath.Join(m.dir, programOf(component)) }

// install makes a new file, as a package manager does. It is written by another process, because a
// child that this one forked meanwhile would hold it open for writing.
func (m *installed) install(component, source string) {
	m.t.Helper()
	output, err := exec.Command("install", source, m.path(component)).CombinedOutput()
	require.NoError(m.t, err, "%s", output)
}

func (m *installed) write(name, text string) {
	require.NoError(m.t, os.WriteFile(filepath.Join(m.dir, name), []byte(text), 0o644))
}

func (m *installed) installImpostor(component, fault string) {
	m.write("fault", fault)
	m.install(component, nextBuild("impostor"))
}

func (m *installed) control(arguments ...string) (string, error) {
	cmd := exec.Command(harness.CtlBinary(), append(arguments, "--data-dir", m.DataDir, "--timeout", "3m")...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (m *installed) succeeds(arguments ...string) string {
	m.t.Helper()
	output, err := m.control(arguments...)
	require.NoError(m.t, err, output)
	return output
}

func (m *installed) fails(arguments ...string) string {
	m.t.Helper()
	output, err := m.control(arguments...)
	require.Error(m.t, err, output)
	return output
}

type listedProcess struct {
	Name, Version, State   string
	Pid, Restarts, Crashes int
	Priorities             struct{ Nice int }
}

func (m *installed) processes() []listedProcess {
	m.t.Helper()
	var list struct{ Components []listedProcess }
	require.NoError(m.t, json.Unmarshal([]byte(m.succeeds("component", "list", "-w", "json")), &list))
	return list.Components
}

// process is the first of that name.
func (m *installed) process(name string) listedProcess {
	m.t.Helper()
	for _, each := range m.processes() {
		if each.Name == name {
			return each
		}
	}
	m.t.Fatalf("%s has no %s", m.Name, name)
	return listedProcess{}
}

func (m *installed) awaitProcess(what string, matches func(listedProcess) bool) (found listedProcess) {
	m.t.Helper()
	harness.Eventually(m.t, what, func(context.Context) error {
		all := m.processes()
		for _, found = range all {
			if matches(found) {
				return nil
			}
		}
		return fmt.Errorf("%s has %+v", m.Name, all)
	})
	return found
}

// strictLoad uses members in every way that an upgrade could disturb, and fails the test at any error.
type strictLoad struct {
	t        *testing.T
	ctx      context.Context
	cancel   context.CancelFunc
	stopping atomic.Bool
	done     sync.WaitGroup
	rounds   []*atomic.Int64 // Of each loop.
	watched  []*atomic.Int64 // The revision that each watch has reached.
	renewals []*atomic.Int64
	members  []*installed
}

func startStrictLoad(t *testing.T, members ...*installed) *strictLoad {
	ctx, cancel := context.WithCancel(harness.Context(t))
	l := &strictLoad{t: t, ctx: ctx, cancel: cancel, members: members}
	var streams sync.WaitGroup
	t.Cleanup(func() {
		l.stopping.Store(true)
		cancel()
		l.done.Wait()
		streams.Wait()
	})
	for _, m := range members {
		l.write(m)
		l.connect(m)
		streams.Go(l.watch(m))
		streams.Go(l.keepLease(m))
	}
	l.advance()
	return l
}

func (l *strictLoad) complain(format string, arguments ...any) {
	if l.ctx.Err() == nil {
		l.t.Errorf(format, arguments...)
	}
}

func (l *strictLoad) repeat(what string, pause time.Duration, step func(round int64) error) {
	rounds := new(atomic.Int64)
	l.rounds = append(l.rounds, rounds)
	l.done.Go(func() {
		for ; !l.stopping.Load(); rounds.Add(1) {
			if err := step(rounds.Load()); err != nil {
				l.complain("%s failed: %v", what, err)
			}
			time.Sleep(pause)
		}
	})
}

func (l *strictLoad) write(m *installed) {
	client, bare := m.Client(), pb.NewKVClient(m.Conn())
	for writer := range 2 {
		key := fmt.Sprint("strict/", m.Name, "/", writer)
		l.repeat("a put to "+m.Name, 5*time.Millisecond, func(round int64) error {
			response, err := client.Put(l.ctx, key, "v", clientv3.WithPrevKV())
			if err != nil {
				return err
			}
			return expect(round, response.PrevKv.GetVersion()) // So none was lost or applied twice.
		})
	}
	// The official client would hide a failed read by repeating it.
	key := []byte("strict/" + m.Name + "/bare")
	l.repeat("a bare write and read on "+m.Name, 10*time.Millisecond, func(round int64) error {
		written, err := bare.Put(l.ctx, &pb.PutRequest{Key: key})
		if err != nil {
			return err
		}
		read, err := bare.Range(l.ctx, &pb.RangeRequest{Key: key, Serializable: round%2 == 0})
		if err != nil {
			return err
		}
		return expect(written.Header.Revision, read.Kvs[0].ModRevision)
	})
}

func (l *strictLoad) connect(m *installed) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true, TLSClientConfig: harness.TLSFor(m.ClientURL)}}
	l.repeat("a new connection to "+m.Name, 20*time.Millisecond, func(int64) error {
		response, err := client.Get(m.ClientURL + "/version")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if _, err := io.ReadAll(response.Body); err != nil {
			return err
		}
		return expect(http.StatusOK, response.StatusCode)
	})
	// Go does not repeat a POST that meets a closed connection.
	lasting := &http.Client{Transport: &http.Transport{TLSClientConfig: harness.TLSFor(m.ClientURL)}}
	l.repeat("a JSON request to "+m.Name, 5*time.Millisecond, func(int64) error {
		reply, err := tryHTTP(l.ctx, lasting, "POST", m.ClientURL+"/v3/kv/range", `{"key":"aw=="}`)
		if err != nil {
			return err
		}
		return expect(http.StatusOK, reply.status)
	})
}

// Every revision of these tests changes one key.
func (l *strictLoad) watch(m *installed) func() {
	reached := new(atomic.Int64)
	l.watched = append(l.watched, reached)
	events := m.Client().Watch(clientv3.WithRequireLeader(l.ctx), "", clientv3.WithPrefix(), clientv3.WithRev(2))
	reached.Store(1)
	return func() {
		for response := range events {
			for _, event := range response.Events {
				if last := reached.Swap(event.Kv.ModRevision); event.Kv.ModRevision != last+1 {
					l.complain("the watch on %s went from revision %d to %d", m.Name, last, event.Kv.ModRevision)
				}
			}
		}
		l.complain("the watch on %s ended", m.Name)
	}
}

func (l *strictLoad) keepLease(m *installed) func() {
	renewals := new(atomic.Int64)
	l.renewals = append(l.renewals, renewals)
	lease := must(m.Client().Grant(l.ctx, 8))(l.t).ID
	put(l.t, m.Client(), "leased/"+m.Name, "v", clientv3.WithLease(lease))
	responses := must(m.Client().KeepAlive(l.ctx, lease))(l.t)
	return func() {
		for range responses {
			renewals.Add(1)
		}
		l.complain("the lease on %s was lost", m.Name)
	}
}

func (l *strictLoad) awaitGrowth(what string, counters []*atomic.Int64, by int64) {
	l.t.Helper()
	var targets []int64
	for _, counter := range counters {
		targets = append(targets, counter.Load()+by)
	}
	for i, counter := range counters {
		harness.Eventually(l.t, what, func(context.Context) error { return expect(true, counter.Load() >= targets[i]) })
	}
}

// advance waits until every loop has gone round a few more times.
func (l *strictLoad) advance() { l.awaitGrowth("more requests", l.rounds, 3) }

// finish requires that each lease is still being renewed, and that each watch sees every write.
func (l *strictLoad) finish() {
	l.t.Helper()
	l.awaitGrowth("a renewal of each lease", l.renewals, 1)
	l.stopping.Store(true)
	l.done.Wait()
	leased := get(l.t, l.members[0].Client(), "leased/", clientv3.WithPrefix())
	require.Len(l.t, leased.Kvs, len(l.members))
	for _, reached := range l.watched {
		harness.Eventually(l.t, "the last event", func(context.Context) error {
			return expect(leased.Header.Revision, reached.Load())
		})
	}
	l.cancel() // The test may go on to cut a member off, which would end its lease and watch.
}
