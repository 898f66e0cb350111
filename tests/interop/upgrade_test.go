package interop

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

func startOneInstalled(t *testing.T, flags ...string) *installed {
	_, members := startInstalled(t, harness.Config{Size: 1, Flags: flags}, nil)
	return members[0]
}

// startWithSettings gives the member a file of settings that a reload reads again.
func startWithSettings(t *testing.T, settings string) *installed {
	_, members := startInstalled(t, harness.Config{Size: 1}, func(m *installed) {
		m.write("settings", settings)
		m.Flags = []string{"--environment-file=" + filepath.Join(m.dir, "settings")}
	})
	return members[0]
}

func TestUpgradeEveryComponentUnderLoad(t *testing.T) {
	ctx := begin(t)
	c, members := startInstalled(t, harness.Config{Size: 3, Flags: patientFlags}, func(m *installed) {
		if m.Name == "m1" {
			m.Flags = append(m.Flags[:len(m.Flags):len(m.Flags)], "--frontends=2")
		}
	})
	load := startStrictLoad(t, members...)
	const longTTL = 3600
	granted := time.Now()
	long := must(members[0].Client().Grant(ctx, longTTL))(t).ID

	// Raft comes late, so that the others are replaced under one leader, and on it.
	for _, component := range upgradeOrder {
		for _, m := range members {
			leader := c.Leader()
			term := leader.Status().RaftTerm
			before := m.process(component)
			m.install(component, nextBuild(programOf(component)))
			require.Contains(t, m.succeeds("component", "upgrade"),
				fmt.Sprintf("%s: replaced %s with %[2]s-next\n", component, before.Version))
			require.Equal(t, component == "supervisor", m.process(component).Pid == before.Pid)
			load.advance()
			if component == "raft" && leader == m.Member {
				require.NotEqual(t, m.Name, c.Leader().Name)
				term++
			}
			require.Equal(t, term, c.Leader().Status().RaftTerm, "after replacing %s on %s", component, m.Name)
			left := must(m.Client().TimeToLive(ctx, long))(t).TTL
			require.GreaterOrEqual(t, float64(left+1), longTTL-time.Since(granted).Seconds())
		}
	}

	load.finish()
	c.Converge()
	for _, m := range members {
		for _, each := range m.processes() {
			require.True(t, strings.HasSuffix(each.Version, "-next"), "%+v", each)
			require.Equal(t, []any{"running", 1, 0}, []any{each.State, each.Restarts, each.Crashes}, each.Name)
		}
		require.Equal(t, "nothing has changed\n", m.succeeds("component", "upgrade"))
		require.NotContains(t, m.Log(), `"level":"error"`)
	}
}

func TestUpgradeRestartsALoneMemberOverTLS(t *testing.T) {
	ctx := begin(t)
	ca := harness.NewCA(t, harness.Cert{CN: "ca"})
	_, members := startInstalled(t, harness.Config{Size: 1, Flags: patientFlags, CA: ca}, nil)
	m := members[0]
	load := startStrictLoad(t, m)
	client := m.Client()
	load.repeat("a put that needs a leader", time.Millisecond, func(int64) error {
		return errorOf(client.Put(clientv3.WithRequireLeader(ctx), "led", "v"))
	})
	// Neither a new binary nor a key that has gone bad is any business of a restart.
	m.installImpostor("apply", "crashing")
	for _, flag := range m.Flags {
		if key, found := strings.CutPrefix(flag, "--key-file="); found {
			require.NoError(t, os.WriteFile(key, []byte("spoilt"), 0o600))
		}
	}
	for _, component := range []string{"supervisor", "wal", "apply", "raft", "api"} {
		m.succeeds("component", "restart", component)
		after := m.process(component)
		require.Equal(t, []any{"running", 1, 0}, []any{after.State, after.Restarts, after.Crashes}, component)
		load.advance()
	}
	load.finish()
}

func TestUpgradeRejectsBadBinaries(t *testing.T) {
	begin(t)
	m := startOneInstalled(t, patientFlags...)
	load := startStrictLoad(t, m)
	version := m.process("wal").Version
	rejected := func(component, reason string, untouched bool) {
		t.Helper()
		before := m.process(component)
		output := m.fails("component", "upgrade", component)
		require.Contains(t, output, component+" stays at "+version+": ")
		require.Contains(t, output, reason)
		after := m.process(component)
		require.Equal(t, []any{version, "running", 0}, []any{after.Version, after.State, after.Crashes})
		require.Equal(t, untouched, after.Restarts == before.Restarts)
		load.advance()
	}

	for _, component := range upgradeOrder {
		m.installImpostor(component, "incompatible")
		rejected(component, "its ring protocol is 999 and the running one's is 2", true)
		m.write("fault", "crashing")
		if component == "supervisor" {
			rejected(component, "it crashed while taking over", false)
			continue
		}
		rejected(component, "killed by signal 6", component == "api")
		m.write("fault", "failing")
		rejected(component, "I cannot read these files", component == "api")
	}

	m.install("wal", "/bin/true")
	rejected("wal", "it ended while starting: exit status 0", true)
	m.install("supervisor", "/bin/true")
	rejected("supervisor", "it is not a Bulkhead supervisor", true)
	m.install("supervisor", firstBuild("bulkhead-wal"))
	rejected("supervisor", "it failed a trial run", true)
	m.install("wal", firstBuild("bulkhead-apply"))
	rejected("wal", `it is the program for "apply", not for "wal"`, true)
	require.NoError(t, os.Truncate(m.path("wal"), 100_000))
	rejected("wal", "it is cut short", true)
	require.NoError(t, os.Truncate(m.path("wal"), 0))
	rejected("wal", "it is not an ELF executable", true)
	require.NoError(t, os.Remove(m.path("wal")))
	rejected("wal", "No such file", true)

	// Those that are rejected do not stand in the way of one that is good.
	m.install("raft", nextBuild("bulkhead-raft"))
	m.write("fault", "incompatible")
	require.Contains(t, m.fails("component", "upgrade"), "raft: replaced")
	load.finish()
}

func TestUpgradeRejectsASuccessorThatHangs(t *testing.T) {
	begin(t)
	m := startWithSettings(t, "ETCD_UPGRADE_TIMEOUT=200ms\n")
	put(t, m.Client(), "k", "v")
	for _, component := range []string{"apply", "supervisor"} {
		m.installImpostor(component, "silent")
		require.Regexp(t, "within (200ms|--upgrade-timeout)", m.fails("component", "upgrade", component))
	}
	m.write("fault", "unready")
	// A loaded machine may not even start it in time, so allow more until it does.
	for limit := 500; ; limit *= 2 {
		m.write("settings", fmt.Sprintf("ETCD_UPGRADE_TIMEOUT=%dms\n", limit))
		m.install("supervisor", "/bin/true")
		if output := m.fails("reload"); !strings.Contains(output, "it did not start") {
			require.Regexp(t, "apply stays at [^;]*: it was not ready within", output)
			break
		}
	}
	require.Equal(t, "v", valueOf(t, m.Client(), "k"))
	put(t, m.Client(), "k", "w")
}

func TestUpgradeKeepsTheLastGoodBinaryForACrash(t *testing.T) {
	begin(t)
	m := startOneInstalled(t, patientFlags...)
	m.install("wal", nextBuild("bulkhead-wal"))
	m.succeeds("component", "upgrade", "wal")
	m.succeeds("component", "restart", "supervisor")
	good, supervisor := m.process("wal"), m.process("supervisor").Pid

	// The kernel lets the very file be overwritten as soon as nothing runs it.
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGSTOP))
	require.NoError(t, syscall.Kill(good.Pid, syscall.SIGKILL))
	harness.Eventually(t, "the file to be free", func(context.Context) error {
		return os.WriteFile(m.path("wal"), []byte("overwritten"), 0o755)
	})
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGCONT))
	back := m.awaitProcess("the WAL writer", func(p listedProcess) bool {
		return p.Name == "wal" && p.State == "running" && p.Pid != good.Pid
	})
	require.Equal(t, []any{good.Version, 2, 1}, []any{back.Version, back.Restarts, back.Crashes})
	put(t, m.Client(), "k", "v")
}

func TestUpgradeFollowsALinkThatHasMoved(t *testing.T) {
	begin(t)
	link := filepath.Join(harness.TempDir(t), "current")
	_, members := startInstalled(t, harness.Config{Size: 1, Flags: patientFlags}, func(m *installed) {
		require.NoError(t, os.Symlink(m.dir, link))
		m.Binary = filepath.Join(link, "bulkhead")
	})
	m := members[0]
	first := m.process("api").Version
	for _, step := range []struct{ folder, version string }{{nextBuild(""), first + "-next"}, {m.dir, first}} {
		require.NoError(t, os.Remove(link))
		require.NoError(t, os.Symlink(step.folder, link))
		m.succeeds("reload")
		for _, each := range m.processes() {
			require.Equal(t, step.version, each.Version, each.Name)
		}
	}
}

func TestUpgradeOfTheSupervisorKeepsWhatItHolds(t *testing.T) {
	begin(t)
	dir := harness.TempDir(t)
	socket, logs := filepath.Join(dir, "metrics:1"), filepath.Join(dir, "logs")
	require.NoError(t, os.Mkdir(logs, 0o755))
	m := startOneInstalled(t, "--upgrade-timeout=40s", "--listen-metrics-urls=unix://"+socket,
		"--log-outputs=stderr,"+logs+"/member.log")
	pids := m.Pids()
	descriptors := func() int { return len(must(os.ReadDir(fmt.Sprintf("/proc/%d/fd", pids[0])))(t)) }
	before := descriptors()
	m.install("supervisor", nextBuild("bulkhead"))
	m.succeeds("component", "upgrade")
	m.succeeds("component", "restart", "supervisor")
	require.Equal(t, pids, m.Pids())
	require.Equal(t, "bulkhead\n", string(must(os.ReadFile(fmt.Sprintf("/proc/%d/comm", pids[0])))(t)))
	harness.Eventually(t, "no descriptor to be left over", func(context.Context) error {
		return expect(true, descriptors() <= before)
	})
	must(net.Dial("unix", socket))(t).Close()
	lock := must(os.Open(m.DataDir))(t)
	defer lock.Close()
	require.ErrorIs(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)

	// The successor passes its trial run, and fails only once it is this process.
	require.NoError(t, os.RemoveAll(logs))
	require.NoError(t, os.WriteFile(logs, nil, 0o644))
	m.install("supervisor", firstBuild("bulkhead"))
	require.Regexp(t, `supervisor stays at .*-next: it could not take over: .*--log-outputs`, m.fails("component", "upgrade"))
	require.Equal(t, pids, m.Pids())

	// A daemon from before the exec still gets its lines out, and still dies with its supervisor.
	m.succeeds("component", "restart", "wal")
	require.NoError(t, errorOf(m.Client().MemberAddAsLearner(t.Context(), []string{"http://127.0.0.1:1"})))
	m.WaitForLog("proposed a change of membership")
	m.KillFirst()
}

func TestUpgradeRetreatsFromASupervisorThatHangs(t *testing.T) {
	begin(t)
	m := startOneInstalled(t, "--upgrade-timeout=40s")
	supervisor, wal := m.Pids()[0], m.process("wal").Pid
	m.installImpostor("supervisor", "unready")
	upgrade := inBackground(func() (string, error) { return m.control("reload") })
	harness.Eventually(t, "the successor to set its alarm", func(context.Context) error {
		status := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", supervisor)))(t))
		caught := must(strconv.ParseUint(regexp.MustCompile(`SigCgt:\s+(\w+)`).FindStringSubmatch(status)[1], 16, 64))(t)
		return expect(1, caught>>(syscall.SIGALRM-1)&1)
	})
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGSTOP)) // So that its own alarm cannot come first.
	put(t, m.Client(), "k", "v")

	// A death meanwhile must not go unnoticed. Then the alarm is brought forward.
	require.NoError(t, syscall.Kill(wal, syscall.SIGKILL))
	harness.Eventually(t, "a zombie", func(context.Context) error {
		status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", wal)))(t)
		return expect(true, regexp.MustCompile(`(?s)State:\s+Z.*Threads:\s+1\n`).Match(status))
	})
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGALRM))
	require.NoError(t, syscall.Kill(supervisor, syscall.SIGCONT))
	output, _ := await(t, upgrade)
	require.Contains(t, output, "it hung while taking over")
	put(t, m.Client(), "k", "w")
	require.Equal(t, 1, m.process("wal").Crashes)

	// Neither an exec nor a rejection takes the supervisor out of the metrics.
	const measured = `resident[a-z_]*\{component="supervisor"[^}]*\} [1-9]`
	require.Regexp(t, measured, httpGet(t, m.ClientURL+"/metrics").body)
	m.write("fault", "incompatible")
	m.fails("reload")
	require.Regexp(t, measured, httpGet(t, m.ClientURL+"/metrics").body)
}

func TestUpgradeReloadsSettings(t *testing.T) {
	begin(t)
	m := startWithSettings(t, "ETCD_LOG_LEVEL=info\n")
	pids, nice := m.Pids(), min(m.process("apply").Priorities.Nice+3, 19)
	settings := fmt.Sprintf("ETCD_APPLY_NICE=%d\nETCD_MAX_TXN_OPS=1\n", nice)
	m.write("settings", settings)
	require.NoError(t, syscall.Kill(pids[0], syscall.SIGHUP))
	m.WaitForLog(`"reloaded"`)
	require.Equal(t, nice, m.process("apply").Priorities.Nice)
	require.Equal(t, pids, m.Pids())

	m.write("settings", "ETCD_APPLY_NICE=19\nETCD_LOG_LEVEL=loud\n")
	require.Regexp(t, "nothing has been changed: .*settings:2.*loud", m.fails("reload"))
	require.Equal(t, nice, m.process("apply").Priorities.Nice)

	// Successors, the supervisor's too, go by the settings in force and not by the file.
	m.succeeds("component", "restart", "supervisor")
	m.succeeds("component", "restart", "apply")
	m.succeeds("component", "restart", "api")
	require.Equal(t, nice, m.process("apply").Priorities.Nice)
	must(m.Client().Txn(t.Context()).Then(clientv3.OpPut("a", ""), clientv3.OpPut("b", "")).Commit())(t)

	m.write("settings", settings+"ETCD_LOG_LEVEL=error\n")
	output := must(exec.Command(harness.CtlBinary(), "reload", "--pid", strconv.Itoa(pids[0])).CombinedOutput())(t)
	require.Equal(t, "applied: --log-level\nchanged, but not in force until the member restarts: --max-txn-ops\n", string(output))
	m.succeeds("component", "restart", "wal") // Both it and the supervisor would log this.
	require.NoError(t, errorOf(m.Client().MemberAddAsLearner(t.Context(), []string{"http://127.0.0.1:1"})))
	m.Stop()
	require.Equal(t, 1, strings.Count(m.Log(), "opened the log"))
	require.NotContains(t, m.Log(), "proposed a change of membership")
	require.NotContains(t, m.Log(), "shutting down")
}

func TestUpgradeSurvivesDeathsAndSIGTERM(t *testing.T) {
	begin(t)
	m := startOneInstalled(t, "--upgrade-timeout=100s", "--daemon-hang-timeout=0")
	put(t, m.Client(), "k", "v")
	kill := func(pid int) { require.NoError(t, syscall.Kill(pid, syscall.SIGKILL)) }
	start := func(arguments ...string) <-chan result[string] {
		return inBackground(func() (string, error) { return m.control(arguments...) })
	}

	// A frozen front end keeps the replacement waiting while the predecessor dies, and then it does.
	front, old := m.process("api").Pid, m.process("apply").Pid
	require.NoError(t, syscall.Kill(front, syscall.SIGSTOP))
	restart := start("component", "restart", "apply")
	m.awaitProcess("a standby", func(p listedProcess) bool { return p.State == "standby" && p.Version != "" })
	require.Contains(t, m.fails("reload"), "already under way")
	kill(old)
	kill(front)
	must(await(t, restart))(t)
	putEventually(t, m.Client(), "k", "v")

	// The successor is on trial, so the member has no applier when Raft dies, and when it is stopped.
	m.installImpostor("apply", "unready")
	upgrade := start("component", "upgrade")
	m.awaitProcess("a trial", func(p listedProcess) bool { return p.Name == "apply" && p.State == "down" })
	kill(m.process("raft").Pid)
	kill(m.awaitProcess("a trial", func(p listedProcess) bool { return p.Name == "apply" && p.State == "starting" }).Pid)
	output, _ := await(t, upgrade)
	require.Contains(t, output, "it ended before it was ready: killed by signal 9")
	putEventually(t, m.Client(), "k", "w")

	upgrade = start("component", "upgrade")
	m.awaitProcess("a trial", func(p listedProcess) bool { return p.Name == "apply" && p.State == "down" })
	m.Stop()
	output, err := await(t, upgrade)
	require.Error(t, err)
	require.Contains(t, output, "the member is stopping")
	require.NotContains(t, m.Log(), "did not stop in time")
	m.install("apply", firstBuild("bulkhead-apply"))
	m.Start()
	require.Equal(t, "w", valueOf(t, m.Client(), "k"))
}

func TestUpgradeControlSocket(t *testing.T) {
	begin(t)
	m := startOneInstalled(t)
	require.Regexp(t, `^NAME +PID +VERSION +STATE +UPTIME +RESTARTS +PRIORITIES\nsupervisor +\d+ .* running .* nice=`,
		m.succeeds("component", "list"))
	require.Contains(t, m.fails("component", "restart", "disk"), `there is no component "disk"`)
	require.Contains(t, m.fails("component", "list", "-w", "fields"), "--write-out must be")

	socket := filepath.Join(m.DataDir, "member", "run", "operator")
	require.Equal(t, os.FileMode(0o600), must(os.Stat(socket))(t).Mode().Perm())
	require.Equal(t, os.FileMode(0o700), must(os.Stat(filepath.Dir(socket)))(t).Mode().Perm())
	for request, complaint := range map[string]string{
		"nonsense":               "the request is malformed",
		"\x81\xa7version\x63":    "the request is of version 99",
		"\x81\xa7command\xa3fly": `does not know the request "fly"`,
	} {
		connection, reply := must(net.Dial("unixpacket", socket))(t), make([]byte, 1000)
		must(connection.Write([]byte(request)))(t)
		require.Contains(t, string(reply[:must(connection.Read(reply))(t)]), complaint)
		connection.Close()
	}

	m.Pause()
	output, _ := exec.Command(harness.CtlBinary(), "component", "list", "--data-dir", m.DataDir, "--timeout", "50ms").CombinedOutput()
	require.Contains(t, string(output), "did not answer within 50ms")
	m.Kill()
	require.Contains(t, m.fails("component", "list"), "no member is running in "+m.DataDir)
	m.Wipe()
	require.Contains(t, m.fails("reload"), "no member is running in "+m.DataDir)
}
