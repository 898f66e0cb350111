package harness

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// ReadyMessage is what a server logs once it serves clients.
const ReadyMessage = "ready to serve client requests"

// Member is one server and its data directory, across restarts. Its fields may be changed while it is down.
type Member struct {
	*Process // The latest run.

	Name      string
	Binary    string
	DataDir   string
	ClientURL string
	PeerURL   string   // As advertised.
	Flags     []string // In the form --name=value; each replaces the harness's own flag of that name.
	Env       []string // Added to the environment.
	Certs     Certs

	t             testing.TB
	peerListenURL string
	initial       []string // The --initial-cluster* flags.
	client        *clientv3.Client
	conn          *grpc.ClientConn
	expected      []int // Processes whose disappearance would be a crash.
}

// Launch starts the server without waiting for it.
func (m *Member) Launch() {
	m.t.Helper()
	own := append([]string{
		"--name=" + m.Name,
		"--data-dir=" + m.DataDir,
		"--listen-client-urls=" + m.ClientURL,
		"--advertise-client-urls=" + m.ClientURL,
		"--listen-peer-urls=" + m.peerListenURL,
		"--initial-advertise-peer-urls=" + m.PeerURL,
	}, m.initial...)
	own = slices.DeleteFunc(own, func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return slices.ContainsFunc(m.Flags, func(given string) bool { return strings.HasPrefix(given, name+"=") })
	})
	cmd := exec.Command(m.Binary, append(own, m.Flags...)...)
	cmd.Dir, cmd.Env = TempDir(m.t), append(Environ(), m.Env...)
	m.Process = Spawn(m.t, m.Name, cmd)
	m.t.Cleanup(m.checkNoCrash)
}

// WaitReady waits until the server says that it serves clients.
func (m *Member) WaitReady() {
	m.t.Helper()
	m.WaitReadyWithin(Patience)
}

// WaitReadyWithin is WaitReady for a member that has much data to load or fetch.
func (m *Member) WaitReadyWithin(limit time.Duration) {
	m.t.Helper()
	m.waitForLog(ReadyMessage, limit)
	m.expected = m.Pids()
}

// Start is Launch and WaitReady. It needs a quorum to be running.
func (m *Member) Start() {
	m.t.Helper()
	m.Launch()
	m.WaitReady()
}

// checkNoCrash notices a daemon that died unasked, which its supervisor would otherwise hide from the test.
func (m *Member) checkNoCrash() {
	for _, pid := range m.expected {
		if !alive(pid) {
			m.t.Errorf("process %d of %s ended by itself", pid, m.Name)
		}
	}
	m.expected = nil
}

// ExpectExit says that the member's processes may end from now on.
func (m *Member) ExpectExit() { m.checkNoCrash() }

// Kill is kill -9 of all the member's processes.
func (m *Member) Kill() {
	m.ExpectExit()
	m.Process.Kill()
}

// KillFirst is kill -9 of the member's first process alone. It requires that the others die with it.
func (m *Member) KillFirst() {
	m.t.Helper()
	m.ExpectExit()
	pids := m.Pids()
	m.cmd.Process.Kill()
	if err := WaitGone(pids); err != nil {
		signalAll(slices.DeleteFunc(pids, func(pid int) bool { return !alive(pid) }), syscall.SIGKILL)
		m.t.Fatalf("a child outlived %s: %v", m.Name, err)
	}
	m.Wait()
}

// KillOne is kill -9 of one of Pids. The member is back when it returns: restarted by the harness if
// that was its first process, and otherwise by its own supervisor.
func (m *Member) KillOne(pid int) {
	m.t.Helper()
	m.ExpectExit()
	pids := m.Pids()
	if pid == pids[0] {
		m.KillFirst()
		m.Start()
		return
	}
	syscall.Kill(pid, syscall.SIGKILL)
	Eventually(m.t, "a replacement process", func(context.Context) error {
		if now := m.Pids(); len(now) < len(pids) || slices.Contains(now, pid) {
			return fmt.Errorf("%s had %v and has %v", m.Name, pids, now)
		}
		return nil
	})
}

// Stop sends SIGTERM and requires a clean exit that leaves no process behind.
func (m *Member) Stop() {
	m.t.Helper()
	m.ExpectExit()
	pids := m.Pids()
	state := m.Terminate()
	if !state.Success() && state.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
		m.t.Fatalf("%s answered SIGTERM with %v", m.Name, state)
	}
	if err := WaitGone(pids); err != nil {
		m.t.Fatalf("%s stopped, but %v", m.Name, err)
	}
}

// Wipe deletes the data directory of a member that is down.
func (m *Member) Wipe() {
	m.t.Helper()
	if err := os.RemoveAll(m.DataDir); err != nil {
		m.t.Fatal(err)
	}
}

// Client is an official client that talks to this member only.
func (m *Member) Client() *clientv3.Client {
	if m.client == nil {
		m.client = NewClient(m.t, m.ClientURL)
	}
	return m.client
}

// Conn is a bare connection to this member: no retries, and errors exactly as the server sent them.
func (m *Member) Conn() *grpc.ClientConn {
	if m.conn == nil {
		m.conn = Dial(m.t, m.ClientURL)
	}
	return m.conn
}

// Status asks the member for its status until it answers.
func (m *Member) Status() (status *pb.StatusResponse) {
	m.t.Helper()
	Eventually(m.t, "the status of "+m.Name, func(ctx context.Context) (err error) {
		status, err = m.tryStatus(ctx)
		return err
	})
	return status
}

func (m *Member) tryStatus(ctx context.Context) (*pb.StatusResponse, error) {
	return pb.NewMaintenanceClient(m.Conn()).Status(ctx, &pb.StatusRequest{})
}

// ID is the id of a running member.
func (m *Member) ID() uint64 { return m.Status().Header.MemberId }

// reconnectQuickly keeps gRPC's back-off, which grows to minutes, from outlasting a restart.
var reconnectQuickly = grpc.WithConnectParams(grpc.ConnectParams{
	Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.5, MaxDelay: 250 * time.Millisecond},
	MinConnectTimeout: 20 * time.Second,
})

// NewClient returns an official client, closed when the test ends.
func NewClient(t testing.TB, endpoints ...string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{
		Endpoints:          endpoints,
		TLS:                TLSFor(endpoints...),
		Logger:             zap.NewNop(),
		MaxCallSendMsgSize: 16 << 20,
		DialOptions:        []grpc.DialOption{reconnectQuickly, grpc.WithNoProxy()},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close() })
	return client
}

var asTarget = strings.NewReplacer("http://", "passthrough:///", "https://", "passthrough:///")

// Dial returns a bare gRPC connection, closed when the test ends.
func Dial(t testing.TB, url string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(asTarget.Replace(url), append(options,
		reconnectQuickly, grpc.WithNoProxy(), grpc.WithTransportCredentials(credentialsFor(url)),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}
