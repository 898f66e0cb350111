package interop

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// withFaultyLog starts a member, and returns a function that sets a rule for its log's disk.
func withFaultyLog(t *testing.T, flags ...string) (*harness.Member, faultyDisk, func(rule string)) {
	cluster := harness.New(t, harness.Config{Size: 1, Flags: flags})
	m := cluster.Members[0]
	disk := useFaultyDisk(t, m)
	cluster.Start()
	return m, disk, func(rule string) { disk.setRule(rule, "../wal") }
}

func TestIncidentDoctorJudgesThePresent(t *testing.T) {
	begin(t)
	m, disk, setRule := withFaultyLog(t)
	// So many quick syncs that the slow ones stay below a percentile of the whole uptime.
	for range 3000 {
		put(t, m.Client(), "k", "v")
	}
	keepWriting(t, m)
	doctor := doctorOf(t, m).with("--max-sync=200ms", "--max-stall=2s")
	doctor.finds(0, "ok elections 1 new leader", "ok stalls", "ok crashes", "ok disk", "ok sync the slowest")

	setRule("sync delay=300")
	outcome := doctor.with("--window=2s").run()
	require.Regexp(t, `syncs its log in \d{3,}\.\d ms`, outcome.stdout)
	setRule("sync hang")
	doctor.finds(5, "critical stalls "+m.Name+" has waited .* for its log's disk")
	disk.heal()
	doctor.finds(0, "ok stalls", "ok sync the slowest")

	doctor.with("--min-free-disk=1000000000000000").finds(1, "warning disk "+m.Name+" has .* free")
	m.ExpectExit()
	setRule("any ENOSPC")
	doctor.with("--command-timeout=3s").finds(5, "critical crashes the wal process .* is down")
}

func TestIncidentDoctorNamesCrashesHangsAndElections(t *testing.T) {
	begin(t)
	m := harness.Single(t, "--daemon-hang-timeout=60s")
	for range 5 {
		m.KillOne(pidOfProgram(t, m, "bulkhead-apply"))
	}
	doctor := doctorOf(t, m).with("--max-stall=1s")
	doctor.finds(1, "warning crashes the apply process of "+m.Name+` died \d+ s ago; .*: 5`)

	wal := pidOfProgram(t, m, "bulkhead-wal")
	require.NoError(t, syscall.Kill(wal, syscall.SIGSTOP))
	doctor.finds(1, "warning stalls the wal process of "+m.Name+" has been stuck")
	require.NoError(t, syscall.Kill(wal, syscall.SIGCONT))

	cluster := harness.New(t, harness.Config{Size: 3}).Start()
	for range 4 {
		leader := cluster.Leader()
		must(leader.Client().MoveLeader(t.Context(), cluster.Others(leader)[0].ID()))(t)
	}
	doctorOf(t, cluster.Members...).finds(1, `warning elections .* has seen \d+ new leaders`)
}

func TestIncidentSlowCallNamesItsClientAndKeys(t *testing.T) {
	ctx := begin(t)
	m, disk, setRule := withFaultyLog(t, cheapHashes, "--warning-unary-request-duration=1s")
	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	alice := b.login(ctx, t, "alice")
	key := []byte("alice/pod\n")
	txn := &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: key}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: key, Value: []byte("hunter2")}}}},
	}
	setRule("sync delay=1100")
	must(b.Txn(alice, txn))(t)
	waitForLine(t, m, `"msg":"request stats"`, `"user":"alice"`, `"remote":"127.`, `compare:"alice/pod\\n" put:"alice/pod\\n"`)
	require.Regexp(t, `"stages":"receiving [^,]+, queued [^,]+, cluster [\d.]+s, responding `, m.Log())

	// A client that gives up is the one that an operator most wants to know.
	setRule("sync hang")
	impatient, cancel := context.WithCancel(alice)
	defer cancel()
	abandoned := inBackground(func() (any, error) { return nil, b.write(impatient, "alice/abandoned") })
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending > 0", "bulkhead_disk_wait_seconds > 2")
	cancel()
	await(t, abandoned)
	waitForLine(t, m, `"user":"alice"`, `key:"alice/abandoned"`)
	disk.heal()
	require.NotContains(t, m.Log(), "hunter2")
}

func TestIncidentReloadChangesThresholds(t *testing.T) {
	ctx := begin(t)
	const calm = "ETCD_BCRYPT_COST=4\nETCD_WARNING_APPLY_DURATION=1h\nETCD_WARNING_UNARY_REQUEST_DURATION=1h\n"
	m := startWithSettings(t, calm)
	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	reader := b.login(ctx, t, "alice") // It never writes, so the front end has not learned its name.
	m.write("settings", strings.ReplaceAll(calm, "1h", "1ns"))
	require.Equal(t, "applied: --warning-apply-duration, --warning-unary-request-duration\n", m.succeeds("reload"))
	harness.Eventually(t, "both warnings", func(context.Context) error {
		require.NoError(t, b.read(reader, "alice/k"))
		return expect(true, linesWith(m.Member, "took too long", "alice/k") > 0 &&
			linesWith(m.Member, "request stats", `"user":"alice"`, "alice/k") > 0)
	})
}

func TestIncidentReloadFailsIfALimitIsNotSet(t *testing.T) {
	begin(t)
	m := startWithSettings(t, "ETCD_USE_CGROUPS=false\n")
	m.write("settings", "ETCD_USE_CGROUPS=false\nETCD_API_MEMORY_MAX=1000000000\n")
	const refusal = "--api-memory-max is not in force: --use-cgroups is false"
	output := m.fails("reload")
	require.Contains(t, output, refusal)
	require.NotContains(t, output, "applied")
	require.Contains(t, m.succeeds("reload"), refusal)
}

func TestIncidentCrashLogsABacktrace(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	m.ExpectExit()
	for _, pid := range []int{pidOfProgram(t, m, "bulkhead-raft"), m.Pids()[0]} {
		program := must(os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)))(t)
		notes := must(exec.Command("readelf", "--notes", program).Output())(t)
		id := string(regexp.MustCompile(`Build ID: (\w+)`).FindSubmatch(notes)[1])
		require.NoError(t, syscall.Kill(pid, syscall.SIGSEGV))
		m.WaitForLog(id + ": 0x")
		places := regexp.MustCompile(id + `:((?: 0x\w+)+)`).FindStringSubmatch(m.Log())[1]
		lines := must(exec.Command("addr2line", append([]string{"-Cfipe", program}, strings.Fields(places)...)...).Output())(t)
		require.Regexp(t, `(?s)event_loop\.cc:\d+.*main\.cc:\d+`, string(lines))
	}
	waitForLine(t, m, "a daemon died", `"reason":"killed by signal 11"`, `"backtrace":"`)
}

func TestIncidentMetricsOfDisksAndConnections(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for range 20 {
		must(pb.NewKVClient(harness.Dial(t, m.ClientURL)).Put(ctx, &pb.PutRequest{Key: []byte("k")}))(t)
	}
	awaitMetrics(t, m.ClientURL, "bulkhead_client_connections > 20", `bulkhead_disk_used_bytes{dir="store"} > 0`,
		`bulkhead_disk_free_bytes{dir="store"} > 0`, `bulkhead_disk_free_bytes{dir="wal"} > 0`)
	harness.Eventually(t, "what du says", func(context.Context) error {
		var bytes float64
		du := must(exec.Command("du", "-sB1", filepath.Join(m.DataDir, "member", "wal")).Output())(t)
		must(fmt.Sscan(string(du), &bytes))(t)
		used := scrape(t, m.ClientURL).sum(`bulkhead_disk_used_bytes{dir="wal"}`)
		return expect(true, used > 0.9*bytes && used <= bytes)
	})
}

// onTerminal runs bulkheadctl on a terminal of 80 columns.
func onTerminal(arguments string) *exec.Cmd {
	command := exec.Command("script", "--quiet", "--return", "--command", `stty cols 80 && exec "$CTL" `+arguments, os.DevNull)
	command.Env = append(os.Environ(), "CTL="+harness.CtlBinary(), "SHELL=/bin/sh")
	return command
}

func TestIncidentScreensFitATerminal(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	m.KillOne(pidOfProgram(t, m, "bulkhead-apply"))
	for arguments, last := range map[string]string{
		"top --once --data-dir " + m.DataDir:     "APPLY-LAG",
		"component list --data-dir " + m.DataDir: "oom=",
		"doctor --endpoints " + m.ClientURL:      "is one cause.",
		"undelete --help":                        "--dry-run",
	} {
		screen, _ := onTerminal(arguments).Output()
		require.Contains(t, strings.Join(strings.Fields(string(screen)), " "), last)
		require.NotRegexp(t, `[^\r\n]{81}`, string(screen))
	}

	top := onTerminal("top --interval 100ms --data-dir " + m.DataDir)
	keys, screen := must(top.StdinPipe())(t), must(top.StdoutPipe())(t)
	require.NoError(t, top.Start())
	must(screen.Read(make([]byte, 1)))(t)
	must(io.WriteString(keys, "q"))(t)
	must(await(t, inBackground(func() ([]byte, error) { return io.ReadAll(screen) })))(t)
	require.NoError(t, top.Wait())
}

func TestIncidentCommandsFindTheOnlyMember(t *testing.T) {
	ctx := begin(t)
	// In namespaces that hide the other tests' members.
	const script = `ip link set lo up
		"$1" component list
		for port in 1 2; do
			"$0" --data-dir "$2/$port" --{listen,advertise}-client-urls=http://127.0.0.1:$port --listen-peer-urls=http://127.0.0.1:1$port 2>/dev/null &
			until "$1" component list --pid $! &>/dev/null; do sleep 0.1; done
			"$1" component list
		done`
	output, _ := exec.CommandContext(ctx, "unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc",
		"bash", "-c", script, harness.ServerBinary(), harness.CtlBinary(), harness.TempDir(t)).CombinedOutput()
	require.Regexp(t, `(?s)found no member on this host.*\nsupervisor .*several members run here`, string(output))
}

// keepWriting makes the members sync their logs until the test ends.
func keepWriting(t *testing.T, m *harness.Member) {
	go func(ctx context.Context, client clientv3.KV) {
		for pause := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-pause {
			client.Put(ctx, "busy", "")
		}
	}(t.Context(), m.Client())
}
