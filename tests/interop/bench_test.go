package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/bench"
	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/bench/wide"
	"bulkhead/tests/interop/bench/workload"
	"bulkhead/tests/interop/harness"
)

// benchCommand is scripts/bench at a small scale, with its data in dir.
func benchCommand(dir string, args ...string) *exec.Cmd {
	cmd := exec.Command(harness.FromRoot("scripts/bench"), append([]string{"--pairs=1", "--scale=0.01", "--dir", dir}, args...)...)
	// The script's reference may be any program, so with --only=etcd that is the server under test too.
	cmd.Env = append(harness.Environ(), "BULKHEAD_BIN="+filepath.Dir(harness.ServerBinary()), "BULKHEAD_ETCD="+harness.ServerBinary())
	return cmd
}

// benchOutput runs a benchCommand, requires its exit status, and returns all that it printed.
func benchOutput(t *testing.T, status int, cmd *exec.Cmd) string {
	t.Helper()
	process := harness.Spawn(t, "bench", cmd)
	<-process.Exited()
	require.Equal(t, status, process.Wait().ExitCode())
	return process.Log()
}

// requireBenchRows runs workloads under the Go client, and requires a figure in each of the rows.
func requireBenchRows(t *testing.T, workloads []string, rows ...string) {
	t.Helper()
	output := benchOutput(t, 0, benchCommand(harness.TempDir(t), append([]string{"--only=etcd", "--client=go"}, workloads...)...))
	for _, row := range rows {
		require.Regexp(t, row+` \| Go \|  \| [0-9]`, output)
	}
}

func TestBenchIsolationWorkloads(t *testing.T) {
	t.Parallel()
	requireBenchRows(t, []string{"scan", "defrag", "dead-disk", "failover", "frozen-leader", "slow-disks", "upgrade"},
		`scan \| the leader's extra memory`, `scan \| a lone writer's p99`, `defrag \| longest write stall`,
		`dead-disk \| longest gap`, `failover \| longest gap`, `slow-disks \| elections`, `slow-disks \| writes that succeeded`,
		`frozen-leader \| longest gap`, `upgrade \| longest write pause`)
}

func TestBenchKubernetesAndGrowthWorkloads(t *testing.T) {
	t.Parallel()
	requireBenchRows(t, []string{"--scale=0.005", "kubernetes", "kubernetes-busy", "soak", "versions", "idle-watchers", "growth", "big-store"},
		`kubernetes \| CPU an operation`, `soak \| a member's disk, last third over second`,
		`versions \| CPU a get, many versions over one`, `idle-watchers \| CPU a put, with over without`,
		`growth \| CPU a put, larger over smaller`, `growth \| restart, larger over smaller`,
		`big-store \| restart`, `big-store \| time until a new member votes`)
}

func TestBenchOfBulkheadsOwnTools(t *testing.T) {
	t.Parallel()
	output := benchOutput(t, 0, benchCommand(harness.TempDir(t), "--only=bulkhead", "--scale=0.002", "archive", "top-and-audit", "du"))
	for _, row := range []string{`archive \| changes a second, over a whole restore`, `top-and-audit \| CPU that top adds to a put`,
		`du \| time for a snapshot`} {
		require.Regexp(t, row+` \| Go \| -?[0-9]`, output)
	}
}

func TestBenchMigration(t *testing.T) {
	t.Parallel()
	cmd := benchCommand(harness.TempDir(t), "--only=bulkhead", "migration")
	cmd.Env = append(cmd.Env, "BULKHEAD_ETCD="+harness.ReferenceBinary())
	require.Regexp(t, `migration \| going back: longest write pause \| Go \| [0-9]`, benchOutput(t, 0, cmd))
}

func TestBenchCatchUpAndAPIServer(t *testing.T) {
	t.Parallel()
	requireBenchRows(t, []string{"catch-up", "apiserver"},
		`catch-up \| 400 MB by snapshot, loopback`, `catch-up \| 400 MB by snapshot, 100 ms away`,
		`catch-up \| 200 MB from the log, 100 ms away`, `apiserver \| the store's CPU`,
		`apiserver \| the API server's update, mean`, `apiserver \| the API server's list, mean`)
}

func TestBenchWatchAndStoreWorkloads(t *testing.T) {
	t.Parallel()
	requireBenchRows(t, []string{"watch", "watchers", "watch-members", "list", "restart", "leases"},
		`watch \| CPU a delivered event`, `watchers \| memory a watch`, `list \| time`,
		`restart \| time to the first linearizable read`, `restart \| memory once loaded`,
		`watch-members \| a put until every member's event, p99`, `leases \| how late the last key goes`)
}

func TestBenchNeighbourAndStoreGroups(t *testing.T) {
	t.Parallel()
	requireBenchRows(t, []string{"neighbour-*", "store-*"},
		`neighbour-txns \| longest wait: get`, `neighbour-writes \| longest wait: event`, `neighbour-ranges \| elections`,
		`neighbour-compares \| renewed leases lost`, `neighbour-sorts \| longest wait: page`,
		`store-reads \| 100 keys in the past: CPU`, `store-rewritten \| a list: median`,
		`store-history \| one watcher replays all`, `store-bulk \| DeleteRange`, `store-churn \| time a put, after 30 s`)
}

func TestBenchWideRunsEveryCase(t *testing.T) {
	t.Parallel()
	output := benchOutput(t, 0, benchCommand(harness.TempDir(t), "--only=bulkhead", "--scale=0.002", "wide"))
	for _, name := range wide.Names() {
		require.Regexp(t, `\| `+name+`: CPU \| clients [^|]+ \| [0-9.]*[1-9]`, output)
		require.Regexp(t, `\| `+name+`: median \| clients [^|]+ \| [0-9.]*[1-9]`, output)
	}
	require.Regexp(t, `CPU by program: .*bulkhead-proxy`, output)
	require.Regexp(t, `CPU by program: .*bulkheadctl`, output)
}

func TestBenchWideRunsChosenCases(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	inputsOfGet := func(cases string, clusters int) string {
		output := benchOutput(t, 0, benchCommand(dir, "wide", "--only=bulkhead", "--seed=7", "--cases", cases))
		require.Equal(t, clusters, strings.Count(output, "wide, 1 of 1: bulkhead"))
		require.Contains(t, output, "`--seed 7`")
		return regexp.MustCompile(`\| get-64: CPU \|([^|]+)`).FindStringSubmatch(output)[1]
	}
	require.Equal(t, inputsOfGet("get-64", 1), inputsOfGet("put,get-?,get-64", 2))
	require.Contains(t, benchOutput(t, 1, benchCommand(dir, "wide", "--cases", "put,nothing")), "no case 'nothing'")
	require.Contains(t, benchOutput(t, 1, benchCommand(dir, "put", "--cases", "put")), "only for the workload wide")
	require.Contains(t, benchOutput(t, 1, benchCommand(dir, "wide", "--cases", "put", "--publish")), "all the cases")
}

func TestBenchPublishesWideWorstFirst(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	require.NoError(t, os.WriteFile(dir+"/performance.md", []byte(benchText(t, harness.FromRoot("docs"), "performance.md")), 0o644))
	var figures []report.Figure
	for name, value := range map[string]float64{"best": 1, "worst": 32, "middle": 2} {
		figures = slices.Concat(figures, benchFigures("wide", "go", name, "0.2", "bulkhead", value), benchFigures("wide", "go", name, "0.2", "etcd", 8))
	}
	for i := range figures {
		figures[i].Inputs, figures[i].Setting.Seed = "clients 4", 7
	}
	require.NoError(t, report.Publish(dir, figures, bench.Rank))
	require.NoError(t, report.Publish(dir, nil, bench.Rank)) // From the figures file alone.
	full := benchText(t, dir, "performance-full.md")
	require.Contains(t, full, "| worst | clients 4 | 32 us | 8 us | 4 | 0.2 | **no** |\n"+
		"| middle | clients 4 | 2 us | 8 us | 0.25 | 0.2 | **no** |\n"+
		"| best | clients 4 | 1 us | 8 us | 0.125 | 0.2 | yes |\n")
	require.Regexp(t, "`--seed 7`. The geometric mean of its 3 ratios is \\*\\*0.5\\*\\*.* above 1: 1. Missed targets: 2.", full)
	require.Contains(t, benchText(t, dir, "performance.md"), "of 3 ratios, with 1 above 1 | `wide` |  |  | 0.5 |")
}

func TestBenchUnderTheCppClient(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	output := benchOutput(t, 0, benchCommand(dir, "--only", "bulkhead", "put", "get", "latency", "watch", "watchers"))
	for _, figure := range []string{"CPU a put", "a member's memory", "CPU a read", "put, median", "idle CPU a member",
		"CPU a delivered event", "memory a watch"} {
		require.Regexp(t, `\| `+figure+` \| C\+\+ \| [0-9.]*[1-9]`, output)
	}
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestBenchSaturatesAMemberAndTheFloor(t *testing.T) {
	t.Parallel()
	output := benchOutput(t, 0, benchCommand(harness.TempDir(t), "--only", "bulkhead", "saturation"))
	for _, name := range []string{"serializable Range", "linearizable Range", "Put", "Put, two front ends", "an empty handler"} {
		require.Regexp(t, `\| `+name+`: requests a second \| h2load \| [1-9]`, output)
	}
}

// benchFigures has a figure for each value, in pairs numbered from 0.
func benchFigures(workload, client, name, target, server string, values ...float64) (figures []report.Figure) {
	for pair, value := range values {
		figures = append(figures, report.Figure{Workload: workload, Client: client, Name: name, Unit: "us", Target: target,
			Server: server, Pair: pair, Value: value,
			Setting: report.Setting{Servers: []string{"old"}, Machine: "m", Pairs: 3, Scale: 1, Date: "d"}})
	}
	return figures
}

func benchText(t *testing.T, dir, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(text)
}

func TestBenchTakesTheMedianOfThePairsRatios(t *testing.T) {
	t.Parallel()
	dir := harness.TempDir(t)
	require.NoError(t, report.Write(dir+"/figures", slices.Concat(
		benchFigures("w", "cpp", "z", "0.25", "bulkhead", 10, 60, 20),
		benchFigures("w", "cpp", "z", "0.25", "etcd", 50, 400, 40),
		benchFigures("w", "cpp", "a", "0.7", "bulkhead", 1, 2),
		benchFigures("w", "cpp", "a", "0.7", "etcd", 1, 1),
		benchFigures("w", "cpp", "b", "-", "bulkhead", 12345.6),
		benchFigures("w", "cpp", "c", "=0", "bulkhead", 0, 1, 0),
		benchFigures("w", "cpp", "d", ">0", "bulkhead", 2),
		benchFigures("w", "go", "z", "0.25", "bulkhead", 1),
		benchFigures("w", "go", "z", "0.25", "etcd", 4000))))
	output := benchOutput(t, 0, benchCommand(dir, "--no-run", "--figures", dir+"/figures", "--chart", dir+"/chart"))
	require.Equal(t, []string{
		"| w | z | C++ | 20 us | 50 us | 0.2 | 0.25 | yes |",
		"| w | a | C++ | 1.5 us | 1 us | 1.5 | 0.7 | **no** |",
		"| w | b | C++ | 12346 us |  |  |  |  |",
		"| w | c | C++ | 0 us |  |  | =0 | **no** |",
		"| w | d | C++ | 2 us |  |  | >0 | yes |",
		"| w | z | Go | 1 us | 4000 us | 0.00025 | 0.25 | yes |",
	}, regexp.MustCompile(`(?m)^\| w .*`).FindAllString(output, -1))
	chart := benchText(t, dir, "chart")
	require.Contains(t, chart, "2 of 3 ratios meet their targets")
	var verdicts []string
	for _, match := range regexp.MustCompile(`"strong (?:end|met|missed)">(.*)<`).FindAllStringSubmatch(chart, -1) {
		verdicts = append(verdicts, match[1])
	}
	require.Equal(t, "0.2 met 0.00025 met 1.5 missed", strings.Join(verdicts, " "))
}

func TestBenchMergesFiguresAndKeepsThemThroughAFailure(t *testing.T) {
	t.Parallel()
	dir, realBin := harness.TempDir(t), filepath.Dir(harness.ServerBinary())
	require.NoError(t, report.Write(dir+"/figures", slices.Concat(benchFigures("get", "cpp", "stale", "-", "bulkhead", 1),
		benchFigures("get", "go", "kept", "-", "bulkhead", 2), benchFigures("watch", "cpp", "kept", "-", "bulkhead", 3))))
	require.NoError(t, os.Symlink(harness.ServerBinary(), dir+"/bulkhead"))
	cannotWatch := fmt.Sprintf("#!/bin/sh\n[ \"$1\" != watch ] && exec '%s/bulkhead-bench' \"$@\"\n", realBin)
	require.NoError(t, os.WriteFile(dir+"/bulkhead-bench", []byte(cannotWatch), 0o755))
	cmd := benchCommand(dir, "--only", "bulkhead", "--figures", dir+"/figures", "get", "watch")
	cmd.Env = append(cmd.Env, "BULKHEAD_BIN="+dir)
	output := benchOutput(t, 1, cmd)
	require.Regexp(t, `\| get \| CPU a read \| C\+\+ \| [0-9]`, output)
	require.Contains(t, output, "Servers: old, for: get (go), watch (cpp)")
	figures, err := report.Read(dir + "/figures")
	require.NoError(t, err)
	var names []string
	for _, f := range figures {
		names = append(names, f.Name)
	}
	require.Equal(t, "CPU a read,reads a second,p50,p99,kept,kept", strings.Join(names, ","))

	require.NoError(t, os.WriteFile(dir+"/other", []byte("not figures\n"), 0o644))
	require.Contains(t, benchOutput(t, 1, benchCommand(dir, "--figures", dir+"/other", "get")), "is not a file that this script wrote")
}

func TestBenchLeavesNoProcessBehind(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		// The workload goes on for four seconds after this figure, with its cluster up.
		process := harness.Spawn(t, "bench", benchCommand(harness.TempDir(t), "--only=etcd", "--client=go", "--scale=0.3", "latency"))
		process.WaitForLog("linearizable get, median")
		pids := process.Pids()
		require.Greater(t, len(pids), 3)
		process.Signal(signal)
		require.NoError(t, harness.WaitGone(pids))
		if signal == syscall.SIGINT {
			require.Equal(t, 130, process.Wait().ExitCode())
		}
	}
}

func TestBenchPublishes(t *testing.T) {
	t.Parallel()
	docs, dir := harness.FromRoot("docs"), harness.TempDir(t)
	for _, w := range workload.All {
		require.Contains(t, benchText(t, docs, "benchmarking.md"), "`"+w.Name+"`")
	}
	for _, name := range []string{"performance.jsonl", "performance.md"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(benchText(t, docs, name)), 0o644))
	}
	require.NoError(t, report.Publish(dir, nil, bench.Rank))
	for _, name := range []string{"performance.md", "performance-full.md", "performance.svg"} {
		require.Equal(t, benchText(t, dir, name), benchText(t, docs, name), "run scripts/bench --publish --no-run")
	}

	latest := append(benchFigures("list", "go", "time", "0.1", "bulkhead", 6), benchFigures("list", "go", "time", "0.1", "etcd", 3)...)
	latest[0].Setting.Servers = []string{report.WithCommit("new", "abc1234")}
	require.NoError(t, report.Publish(dir, latest, bench.Rank))
	require.Contains(t, benchText(t, dir, "performance.md"), "| `list` | 6 us | 3 us | **2** | 3 | abc1234 |")
	full := benchText(t, dir, "performance-full.md")
	require.Equal(t, 1, strings.Count(full, "\n| list |"))
	require.Contains(t, full, "\n| put | CPU a put |")
	latest[0].Setting.Scale = 0.1
	require.ErrorContains(t, report.Publish(dir, latest, bench.Rank), "--scale 1")
}
