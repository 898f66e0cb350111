package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"bulkhead/tests/interop/harness"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/metadata"
)

// What etcd has that means nothing here. docs/monitoring.md lists the same.
var metricsWithoutMeaning = regexp.MustCompile(`^(go_|etcd_server_go_version|etcd_snap_|etcd_grpc_proxy_|` +
	`process_network_|promhttp_metric_handler_requests_in_flight|etcd_debugging_(disk_|snap_|store_|` +
	`server_watch_send_loop_|mvcc_index_|mvcc_pending_events))`)

// exercise does a little of everything that is counted, and leaves one watcher.
func exercise(ctx context.Context, t *testing.T, m *harness.Member) {
	client := m.Client()
	events := client.Watch(ctx, "k", clientv3.WithPrefix(), clientv3.WithCreatedNotify())
	receive(t, events)
	lease := must(client.Grant(ctx, longTTL))(t).ID
	must(client.KeepAliveOnce(ctx, lease))(t)
	for _, key := range []string{"k1", "k2", "k3", "k1"} {
		put(t, client, key, "value")
		receive(t, events)
	}
	put(t, client, "leased", "value", clientv3.WithLease(lease))
	must(client.Revoke(ctx, lease))(t)
	must(client.Txn(ctx).Then(clientv3.OpPut("x", "1"), clientv3.OpPut("y", "2")).Commit())(t)
	must(client.Delete(ctx, "x"))(t)
	get(t, client, "k", clientv3.WithPrefix())
	require.Error(t, errorOf(client.Get(ctx, "k", clientv3.WithRev(1000))))
	must(client.Compact(ctx, 6, clientv3.WithCompactPhysical()))(t)
	must(client.HashKV(ctx, m.ClientURL, 0))(t)
	require.Equal(t, http.StatusOK, httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"eQ=="}`).status)
	httpGet(t, m.ClientURL+"/health")
	httpGet(t, m.ClientURL+"/readyz")
}

// shape is a family's label names and bucket bounds.
func (e exposition) shape(family string) []string {
	parts := map[string]bool{}
	label := regexp.MustCompile(`(\w+)="([^"]*)"`)
	for series := range e.series {
		if name, _, _ := strings.Cut(series, "{"); name != family && name != family+"_bucket" {
			continue
		}
		for _, match := range label.FindAllStringSubmatch(series, -1) {
			parts[match[1]] = true
			if match[1] == "le" {
				// From a million up, only the spelling differs.
				if bound, _ := strconv.ParseFloat(match[2], 64); bound >= 1e6 {
					match[2] = fmt.Sprint(bound)
				}
				parts[match[2]] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(parts))
}

func TestMetricsMatchEtcd(t *testing.T) {
	ctx := begin(t)
	var scrapes []exposition
	for _, binary := range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
		c := harness.New(t, harness.Config{Size: 2, Binary: binary, Flags: []string{"--metrics=extensive"}}).Start()
		m := c.Leader()
		exercise(ctx, t, m)
		scrapes = append(scrapes, awaitMetrics(t, m.ClientURL,
			"etcd_server_has_leader == 1", "etcd_server_is_leader == 1", "etcd_server_proposals_pending == 0",
			"etcd_server_proposals_failed_total == 0", "etcd_network_known_peers == 2", "etcd_network_active_peers == 1",
			"etcd_server_quota_backend_bytes == 2147483648", `etcd_cluster_version{cluster_version="3.7"} == 1`,
			fmt.Sprintf(`etcd_server_id{server_id="%x"} == 1`, m.ID()),
			"etcd_mvcc_put_total == 7", "etcd_debugging_mvcc_total_put_size_in_bytes == 43",
			"etcd_debugging_mvcc_current_revision == 9", "etcd_debugging_mvcc_compact_revision == 6",
			"etcd_debugging_mvcc_db_compaction_keys_total == 1", "etcd_mvcc_hash_rev_duration_seconds_count > 0",
			"etcd_debugging_mvcc_watcher_total == 1", "etcd_debugging_mvcc_watch_stream_total == 1",
			"etcd_debugging_mvcc_events_total == 4", "etcd_debugging_mvcc_slow_watcher_total == 0",
			"etcd_debugging_lease_granted_total == 1", "etcd_debugging_lease_renewed_total == 1",
			"etcd_debugging_lease_revoked_total == 1", "etcd_debugging_lease_ttl_total_sum == 600",
			`grpc_server_started_total{grpc_method="Put",grpc_type="unary"} == 5`,
			`grpc_server_handled_total{grpc_method="Range",grpc_code="OK"} == 2`,
			`grpc_server_handled_total{grpc_method="Range",grpc_code="OutOfRange"} == 1`,
			`grpc_server_handled_total{grpc_method="Put",grpc_code="DataLoss"} == 0`,
			`grpc_server_handling_seconds_count{grpc_method="Put"} == 5`,
			`grpc_server_msg_sent_total{grpc_service="etcdserverpb.Watch",grpc_type="bidi_stream"} == 5`,
			`etcd_server_apply_duration_seconds_count{op="Put",success="true"} == 5`,
			`etcd_server_request_duration_seconds_count{type="LeaseGrant",success="true"} == 1`,
			"etcd_server_health_success == 1", `etcd_server_healthcheck{type="readyz"} == 4`,
			"etcd_disk_wal_fsync_duration_seconds_count > 9", "etcd_disk_backend_commit_duration_seconds_count > 0",
			"etcd_network_client_grpc_sent_bytes_total > 100", "etcd_network_peer_sent_bytes_total > 100",
			"etcd_network_peer_received_bytes_total > 100", "etcd_network_peer_round_trip_time_seconds_count > 0",
			"process_resident_memory_bytes > 10000000"))
	}
	etcd, ours := scrapes[0], scrapes[1]
	for family, kind := range etcd.types {
		if !metricsWithoutMeaning.MatchString(family) && assert.Equal(t, kind, ours.types[family], family) {
			assert.Equal(t, etcd.shape(family), ours.shape(family), family)
		}
	}

	// Only the names that etcd chose may offend the linter.
	check := exec.Command("promtool", "check", "metrics")
	check.Stdin = strings.NewReader(ours.text)
	complaints, _ := check.CombinedOutput()
	require.Contains(t, string(complaints), "etcd_server_proposals_applied_total")
	for line := range strings.Lines(string(complaints)) {
		assert.True(t, strings.HasPrefix(line, "etcd_"), line)
	}
}

func TestMetricsSurviveReplacements(t *testing.T) {
	ctx := begin(t)
	metricsURL := harness.URL(t)
	m := harness.Single(t, "--frontends=2", "--listen-metrics-urls="+metricsURL)
	const puts = `grpc_server_handled_total{grpc_method="Put",grpc_code="OK"}`
	for i := range 8 { // Connections of their own, so that both front ends get some.
		must(pb.NewKVClient(harness.Dial(t, m.ClientURL)).Put(ctx, &pb.PutRequest{Key: []byte{byte('a' + i)}}))(t)
	}
	must(m.Client().Delete(ctx, "a", clientv3.WithRange("c")))(t)
	last := awaitMetrics(t, metricsURL, puts+" == 8", `bulkhead_component_processes{component="api"} == 2`)
	require.NotContains(t, last.types, "grpc_server_handling_seconds")

	check := func(wanted ...string) {
		t.Helper()
		httpClient.CloseIdleConnections()
		now := awaitMetrics(t, metricsURL, append(wanted, puts+" == 8", "bulkhead_component_processes == 6",
			"etcd_server_has_leader == 1", "etcd_debugging_mvcc_keys_total == 6", "bulkhead_apply_lag_entries == 0")...)
		for series, value := range last.series {
			name, _, _ := strings.Cut(series, "{")
			if last.types[name] == "counter" || strings.HasSuffix(name, "_bucket") || name == "etcd_disk_wal_write_bytes_total" {
				require.GreaterOrEqual(t, now.series[series], value, series)
			}
		}
		last = now
	}
	for _, name := range []string{"api", "raft", "wal", "apply"} {
		m.KillOne(pidOfProgram(t, m, "bulkhead-"+name))
		check(fmt.Sprintf(`bulkhead_component_crashes_total{component=%q} == 1`, name))
	}
	check("bulkhead_component_restarts_total == 4")
	for _, name := range []string{"api", "raft", "wal", "apply", "supervisor"} {
		output, err := exec.Command(harness.CtlBinary(), "component", "restart", name, "--data-dir", m.DataDir).CombinedOutput()
		require.NoError(t, err, "%s", output)
		check("bulkhead_component_crashes_total == 4")
	}
	check("bulkhead_component_restarts_total == 9")
}

type topView struct {
	DiskWait  float64  `json:"disk_wait_seconds"`
	Sync      *float64 `json:"sync_latency_seconds"`
	ApplyLag  int      `json:"apply_lag_entries"`
	Processes []struct {
		Name      string
		Pid       int
		Resident  int `json:"resident_bytes"`
		RingBytes int `json:"ring_bytes"`
	}
}

func topCommand(m *harness.Member, flags ...string) *exec.Cmd {
	return exec.Command(harness.CtlBinary(), append([]string{"top", "--data-dir", m.DataDir, "--interval=100ms"}, flags...)...)
}

func TestMetricsWhileStalled(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--daemon-hang-timeout=500ms")
	put(t, m.Client(), "before", "stall")

	strace := harness.Spawn(t, "strace", exec.Command("strace", "-e", "trace=fdatasync", "-e",
		"inject=fdatasync:delay_enter=120s", "-p", fmt.Sprint(pidOfProgram(t, m, "bulkhead-wal"))))
	strace.WaitForLog("attached")
	written := inBackground(func() (*clientv3.PutResponse, error) { return m.Client().Put(ctx, "key", "hunter2") })
	awaitMetrics(t, m.ClientURL, "etcd_server_proposals_pending == 1")
	get(t, m.Client(), "before", clientv3.WithSerializable())
	awaitMetrics(t, m.ClientURL, "bulkhead_disk_wait_seconds > 1.1", "etcd_mvcc_range_total == 1",
		`bulkhead_component_heartbeat_delay_seconds{component="wal"} > 0.5`, `bulkhead_ring_depth_bytes{to="wal"} > 0`)
	require.Regexp(t, `(?m)^wal .* >\d+\.\ds `, string(must(topCommand(m, "--once").Output())(t)))
	strace.Kill()
	await(t, written) // On a slow machine it has timed out by now.
	awaitMetrics(t, m.ClientURL, "bulkhead_disk_wait_seconds == 0", "etcd_disk_wal_fsync_duration_seconds_sum > 1",
		"etcd_server_proposals_pending == 0", `bulkhead_ring_depth_bytes{to="wal"} == 0`)
	m.WaitForLog(`"msg":"slow fdatasync"`)
	m.WaitForLog(`"response type":"/etcdserverpb.KV/Put"`)
	require.NotContains(t, m.Log(), "hunter2")
}

func TestMetricsWhileStopped(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t, "--daemon-hang-timeout=0")
	revision := put(t, m.Client(), "before", "stop")
	awaitMetrics(t, m.ClientURL, "bulkhead_apply_lag_entries == 0", "etcd_debugging_mvcc_keys_total == 1")
	live := topCommand(m, "-w", "json")
	lines := bufio.NewScanner(must(live.StdoutPipe())(t))
	require.NoError(t, live.Start())
	defer live.Wait()
	defer live.Process.Kill()
	awaitTop := func(what string, holds func(topView) bool) (view topView) {
		harness.Eventually(t, what, func(context.Context) error {
			require.True(t, lines.Scan())
			view = topView{}
			require.NoError(t, json.Unmarshal(lines.Bytes(), &view))
			return expect(true, holds(view))
		})
		return view
	}
	awaitTop("a first view", func(topView) bool { return true })

	thaw := freeze(t, m, "bulkhead-apply")
	written := inBackground(func() (*clientv3.PutResponse, error) { return m.Client().Put(ctx, "key", "value") })
	awaitMetrics(t, m.ClientURL, "bulkhead_apply_lag_entries > 0", `bulkhead_ring_depth_bytes{from="raft",to="apply"} > 0`,
		fmt.Sprint("etcd_debugging_mvcc_current_revision == ", revision))
	awaitTop("a sync", func(view topView) bool { return view.Sync != nil && *view.Sync > 0 })
	var pids []int
	for _, process := range awaitTop("lag", func(view topView) bool { return view.ApplyLag > 0 }).Processes {
		pids = append(pids, process.Pid)
		require.Greater(t, process.Resident, 1<<20)
		require.True(t, process.Name != "apply" || process.RingBytes > 0)
	}
	require.ElementsMatch(t, m.Pids(), pids)
	thaw()
	await(t, written)
	awaitTop("no lag", func(view topView) bool { return view.ApplyLag == 0 })
}

func TestMetricsOfPeers(t *testing.T) {
	begin(t)
	c := harness.Start(t, 3, shortLog...)
	behind := c.Follower()
	id := fmt.Sprintf("%x", behind.ID())
	awaitMetrics(t, behind.ClientURL, "etcd_network_peer_round_trip_time_seconds_count > 1", "etcd_server_is_leader == 0")
	behind.Kill()
	leader := c.Leader(behind)
	awaitMetrics(t, leader.ClientURL, `etcd_network_active_peers{Remote="`+id+`"} == 0`,
		`etcd_network_disconnected_peers_total{Remote="`+id+`"} > 0`, `etcd_network_peer_sent_failures_total{To="`+id+`"} > 0`)
	putMany(t, leader.Client(), "key", 60, "value")
	// The log is cut after a flush, and flushes are a second apart.
	harness.Eventually(t, "flushes", func(context.Context) error {
		putMany(t, leader.Client(), "key", 20, "value")
		return expect(true, scrape(t, leader.ClientURL).sum("bulkhead_store_flush_duration_seconds_count") >= 3)
	})
	behind.Start()
	awaitMetrics(t, behind.ClientURL, "etcd_network_snapshot_receive_success > 0", "etcd_debugging_mvcc_keys_total == 60",
		"etcd_network_snapshot_receive_inflights_total == 0", "etcd_server_snapshot_apply_in_progress_total == 0")
	awaitMetrics(t, leader.ClientURL, `etcd_network_snapshot_send_success{To="`+id+`"} > 0`, "etcd_network_active_peers == 2")
}

func TestMetricsBoundClientsText(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for i := range 100 {
		tagged := metadata.AppendToOutgoingContext(ctx, "client-api-version", fmt.Sprint(i, `"} 1 \`, strings.Repeat("x", 500)))
		must(pb.NewKVClient(m.Conn()).Range(tagged, &pb.RangeRequest{Key: []byte("k"), Serializable: true}))(t)
	}
	e := scrape(t, m.ClientURL)
	require.Contains(t, e.text, `client_api_version="0\"} 1 \\xxx`)
	require.Equal(t, 33, strings.Count(e.text, "etcd_server_client_requests_total{"))
	require.Equal(t, e.sum("grpc_server_started_total"), e.sum("etcd_server_client_requests_total"))
}

func TestMetricsAndDebugPagesAskForNoUser(t *testing.T) {
	ctx := begin(t)
	metricsURL := harness.URL(t)
	m := harness.Single(t, "--listen-metrics-urls="+metricsURL, "--discovery-password=hunter2", "--bcrypt-cost=4",
		"--warning-apply-duration=1ns", "--warning-unary-request-duration=1ns")
	client := m.Client()
	must(client.UserAdd(ctx, "root", "hunter2"))(t)
	put(t, client, "slow\nkey", "hunter2")
	for range 30 {
		put(t, client, "more", "hunter2")
	}
	must(client.UserGrantRole(ctx, "root", "root"))(t)
	must(client.AuthEnable(ctx))(t)

	awaitMetrics(t, m.ClientURL, "etcd_server_slow_apply_total > 30", "bulkhead_slow_requests_total > 30")
	m.WaitForLog(`key:\"slow\\nkey\"`)
	m.WaitForLog(`"response type":"/etcdserverpb.Auth/UserAdd"`)
	require.Less(t, strings.Count(m.Log(), "apply request took too long"), 30)
	require.NotContains(t, m.Log(), "hunter2")

	page := httpGet(t, m.ClientURL+"/debug/vars").body
	require.NotContains(t, page, "hunter2")
	var variables struct {
		Limit int `json:"file_descriptor_limit"`
		Raft  struct {
			ID, Lead, RaftState string
			Commit              int
		} `json:"raft.status"`
	}
	require.NoError(t, json.Unmarshal([]byte(page), &variables))
	require.Positive(t, variables.Limit)
	require.Greater(t, variables.Raft.Commit, 30)
	require.Equal(t, "StateLeader", variables.Raft.RaftState)
	require.Equal(t, variables.Raft.ID, variables.Raft.Lead)
	require.Contains(t, httpGet(t, m.ClientURL+"/debug/pprof/heap").body, "perf record")
	require.Contains(t, httpGet(t, m.ClientURL+"/debug/requests").body, "--enable-distributed-tracing")
	require.Equal(t, http.StatusNotFound, httpGet(t, metricsURL+"/debug/vars").status)
}
