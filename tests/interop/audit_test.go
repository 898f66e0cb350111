package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

type auditLine struct {
	Time, User, Address, Operation, Result, Error, Created, Reason string
	Keys                                                           []map[string]any
	Target                                                         map[string]any
	Revision, Lost                                                 int64
	KeysOmitted                                                    int `json:"keys_omitted"`
	Succeeded                                                      *bool
}

// auditLines reads the log and its rotated files. It skips a line that a full disk has cut short.
func auditLines(t *testing.T, path string) (lines []auditLine) {
	for _, file := range must(filepath.Glob(strings.TrimSuffix(path, ".log") + "*.log"))(t) {
		text, _ := os.ReadFile(file)
		for each := range strings.Lines(string(text)) {
			var line auditLine
			if strings.HasSuffix(each, "\n") && json.Unmarshal([]byte(each), &line) == nil {
				lines = append(lines, line)
			}
		}
	}
	return lines
}

func awaitAudit(t *testing.T, path, operation, user, result string) (found auditLine) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s by %q with %s in the audit log", operation, user, result), func(context.Context) error {
		for _, found = range auditLines(t, path) {
			if found.Operation == operation && found.User == user && found.Result == result {
				return nil
			}
		}
		return fmt.Errorf("it holds %+v", auditLines(t, path))
	})
	return found
}

func countAudited(t *testing.T, path string) (puts, lost int64) {
	for _, line := range auditLines(t, path) {
		if line.Operation == "Put" || line.Operation == "Txn" {
			puts++
		}
		lost += line.Lost
	}
	return puts, lost
}

func TestAuditSaysWhoDidWhatAndNoSecret(t *testing.T) {
	ctx := begin(t)
	const settings = "ETCD_BCRYPT_COST=4\n"
	m := startWithSettings(t, settings)
	path := filepath.Join(harness.TempDir(t), "audit.log")
	m.write("settings", settings+"ETCD_AUDIT_LOG=/proc/none/audit.log\n")
	require.Contains(t, m.fails("reload"), "--audit-log: cannot open")
	m.write("settings", settings+"ETCD_AUDIT_LOG="+path+"\n")
	require.Equal(t, "applied: --audit-log\n", m.succeeds("reload"))
	harness.Eventually(t, "the first line", func(context.Context) error {
		put(t, m.Client(), "first", "")
		return expect(true, len(auditLines(t, path)) > 0)
	})

	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	require.Equal(t, map[string]any{"name": "root"}, awaitAudit(t, path, "UserAdd", "", "OK").Target)
	require.Equal(t, "alice/", awaitAudit(t, path, "RoleGrantPermission", "", "OK").Target["key"])
	token := b.token(ctx, t, "alice")
	alice, root := withToken(ctx, token), b.login(ctx, t, "root")
	requireDenied(t, b.read(alice, "bob/k"))
	require.Equal(t, "bob/k", awaitAudit(t, path, "Range", "alice", "PermissionDenied").Keys[0]["key"])
	watch := must(pb.NewWatchClient(m.Conn()).Watch(alice))(t)
	require.NoError(t, watch.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: []byte("bob/w")}}}))
	require.Equal(t, "bob/w", awaitAudit(t, path, "WatchCreate", "alice", "PermissionDenied").Target["key"])
	require.Error(t, errorOf(b.Authenticate(ctx, &pb.AuthenticateRequest{Name: "alice", Password: "hunter2"})))
	require.Equal(t, "alice", awaitAudit(t, path, "Authenticate", "", "InvalidArgument").Target["name"])

	require.NoError(t, b.read(alice, "alice/unlogged"))
	key := "alice/\"\n}é"
	written := must(b.Txn(alice, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte("alice/\xff")}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(key), Value: []byte("hunter2")}}}},
	}))(t)
	line := awaitAudit(t, path, "Txn", "alice", "OK")
	require.Equal(t, []map[string]any{{"op": "compare", "key_base64": "YWxpY2Uv/w=="}, {"op": "put", "key": key, "branch": "success"}}, line.Keys)
	require.Equal(t, written.Header.Revision, line.Revision)
	require.True(t, *line.Succeeded)
	require.Regexp(t, `^127\.[\d.]+:\d+$`, line.Address)
	added := must(pb.NewClusterClient(m.Conn()).MemberAdd(root, &pb.MemberAddRequest{PeerURLs: []string{harness.URL(t)}, IsLearner: true}))(t)
	require.Equal(t, fmt.Sprintf("%x", added.Member.ID), awaitAudit(t, path, "MemberAdd", "root", "OK").Created)
	reply := httpDo(t, "POST", m.ClientURL+"/v3/kv/deleterange", `{"key": "YWxpY2UveA=="}`, "Authorization", token)
	require.Equal(t, "alice/x", awaitAudit(t, path, "DeleteRange", "alice", "OK").Keys[0]["key"], reply)

	m.write("settings", settings+"ETCD_AUDIT_LOG="+path+"\nETCD_AUDIT_LOG_READS=true\n")
	m.succeeds("reload")
	harness.Eventually(t, "a read in the log", func(context.Context) error {
		require.NoError(t, b.read(alice, "alice/logged"))
		return expect(true, strings.Contains(string(must(os.ReadFile(path))(t)), "alice/logged"))
	})
	text := string(must(os.ReadFile(path))(t))
	for _, secret := range []string{"hunter2", "aHVudGVyMg", "ssword\"", token, "$2", "alice/unlogged"} {
		require.NotContains(t, strings.ReplaceAll(text, "user ID or password", ""), secret)
	}
	require.Equal(t, os.FileMode(0o600), must(os.Stat(path))(t).Mode())
}

func TestAuditCannotBeFloodedByAStranger(t *testing.T) {
	ctx := begin(t)
	path := filepath.Join(harness.TempDir(t), "audit.log")
	m := harness.Single(t, cheapHashes, "--audit-log="+path, "--audit-log-maxsize=1", "--audit-log-maxbackup=1")
	b := bareOn(m.Conn())
	b.enableAuth(ctx, t)
	const compares, calls = 50_000, 1000
	for range 5 {
		require.Error(t, errorOf(b.Txn(ctx, &pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{{}}, compares)})))
	}
	line := awaitAudit(t, path, "Txn", "", "InvalidArgument")
	require.Equal(t, compares, len(line.Keys)+line.KeysOmitted)
	for range calls {
		require.Error(t, b.read(ctx, strings.Repeat("k", 1000)))
	}
	require.Error(t, b.read(b.login(ctx, t, "alice"), "bob/k"))
	awaitAudit(t, path, "Range", "alice", "PermissionDenied")
	require.Contains(t, awaitAudit(t, path, "Gap", "", "").Reason, "no user")
	awaitAudit(t, path, "UserAdd", "", "OK")
}

func TestAuditRotatesUnderSeveralFrontEndsAndLosesNothing(t *testing.T) {
	begin(t)
	path := filepath.Join(harness.TempDir(t), "audit.log")
	m := harness.Single(t, "--audit-log="+path, "--audit-log-maxsize=1", "--frontends=3")
	const clients, each = 6, 1000
	var writers []<-chan result[any]
	for range clients {
		client := harness.NewClient(t, m.ClientURL)
		writers = append(writers, inBackground(func() (any, error) {
			putEach(t, client, strings.Repeat("k", 500), each, "")
			return nil, nil
		}))
	}
	for _, writer := range writers {
		await(t, writer)
	}
	m.Stop()
	puts, lost := countAudited(t, path)
	require.Equal(t, []int64{clients * each, 0}, []int64{puts, lost})
	files := must(os.ReadDir(filepath.Dir(path)))(t)
	require.GreaterOrEqual(t, len(files), 4)
	for _, file := range files {
		require.True(t, strings.HasPrefix(file.Name(), "audit"), "a clean stop leaves no marker")
		require.LessOrEqual(t, must(file.Info())(t).Size(), int64(1<<20))
	}
}

func TestAuditRecordsItsOwnGaps(t *testing.T) {
	begin(t)
	cluster := harness.New(t, harness.Config{Size: 1})
	m := cluster.Members[0]
	path := filepath.Join(m.DataDir, "audit/audit.log")
	m.Flags = append(m.Flags, "--audit-log="+path)
	disk := useFaultyDisk(t, m)
	cluster.Start()
	total := int64(0)
	write := func(count int) {
		putMany(t, m.Client(), strings.Repeat("k", 1000), count, "")
		total += int64(count / 100) // A hundred to a Txn.
	}
	requireAccounted := func(lostBefore int64) (lost int64) {
		harness.Eventually(t, "every put to be in the log, or counted as lost", func(context.Context) error {
			var puts int64
			puts, lost = countAudited(t, path)
			return expect(true, puts+lost >= total && lost > lostBefore)
		})
		return lost
	}

	disk.setRule("write hang", "../../audit")
	write(18_000)
	awaitMetrics(t, m.ClientURL, "bulkhead_audit_lines_lost_total > 0")
	disk.heal()
	lost := requireAccounted(0)
	puts, _ := countAudited(t, path)
	require.Equal(t, total, puts+lost)

	disk.setRule("write ENOSPC", "../../audit")
	write(300)
	m.WaitForLog("cannot write the audit log")
	disk.heal()
	requireAccounted(lost)

	m.KillOne(pidOfProgram(t, m, "bulkhead-api"))
	harness.Eventually(t, "a gap for the crash", func(context.Context) error {
		lines := auditLines(t, path)
		return expect(true, strings.Contains(lines[len(lines)-1].Reason, "ended abruptly"))
	})
}
