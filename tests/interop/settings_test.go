package interop

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/server/v3/embed"

	"bulkhead/tests/interop/harness"
)

// checkConfig returns what --check-config prints, and requires that it create nothing.
func checkConfig(t *testing.T, env []string, flags ...string) (string, error) {
	cmd := exec.Command(harness.ServerBinary(), append(flags, "--check-config")...)
	cmd.Dir, cmd.Env = t.TempDir(), append(harness.Environ(), env...)
	output, err := cmd.CombinedOutput()
	require.Empty(t, must(os.ReadDir(cmd.Dir))(t))
	return string(output), err
}

func saved(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "settings")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestSettingsTakeEveryFlagAndVariableOfEtcd(t *testing.T) {
	begin(t)
	help := string(must(exec.Command(harness.ReferenceBinary(), "--help").CombinedOutput())(t))
	entries := regexp.MustCompile(`(?m)^  --([a-z0-9-]+)(?: '?(.*?)'?)?$`).FindAllStringSubmatch(help, -1)
	require.Greater(t, len(entries), 100)
	// Where the help gives no default, or not as a value.
	values := map[string]string{
		"max-concurrent-streams": "4294967295", "enable-grpc-gateway": "true", "memory-mlock": "true",
		"downgrade-check-time": "5s", "snapshot-catchup-entries": "5000",
	}
	var flags, env []string
	for _, entry := range entries {
		name, value := entry[1], entry[2]
		if values[name] != "" {
			value = values[name]
		}
		flags = append(flags, "--"+name+"="+value)
		if value == "" {
			value = "x" // An empty variable is not even looked up.
		}
		env = append(env, "ETCD_"+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))+"="+value)
	}
	output, err := checkConfig(t, env, flags...)
	require.NoError(t, err, output)
	require.Equal(t, len(entries), strings.Count(output, "is ignored because"), output)

	// etcd's defaults are ours, but for those that let web pages in.
	flags = slices.DeleteFunc(flags, func(flag string) bool { return flag == "--cors=*" || flag == "--host-whitelist=*" })
	plain := must(checkConfig(t, nil, "--data-dir=/none"))(t)
	require.Contains(t, must(checkConfig(t, nil, append(flags, "--data-dir=/none")...))(t), plain)
}

// yamlKeys gives each key of one of etcd's configuration structs an empty value.
func yamlKeys(of reflect.Type) map[string]any {
	keys := map[string]any{}
	for field := range of.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key == "" || key == "-" {
			continue
		}
		keys[key] = nil
		if field.Type.Kind() == reflect.Pointer {
			field.Type = field.Type.Elem()
		}
		if field.Type.Kind() == reflect.Struct {
			keys[key] = yamlKeys(field.Type)
		}
	}
	return keys
}

func TestSettingsTakeEveryKeyOfEtcd(t *testing.T) {
	begin(t)
	keys := yamlKeys(reflect.TypeFor[embed.Config]())
	require.Greater(t, len(keys), 60)
	// These are in structs that etcd does not export.
	for _, key := range strings.Fields(`listen-peer-urls listen-client-urls listen-client-http-urls
		initial-advertise-peer-urls advertise-client-urls cors host-whitelist feature-gates`) {
		keys[key] = nil
	}
	for _, key := range strings.Fields(`cert-file key-file client-cert-file client-key-file client-cert-auth
		trusted-ca-file auto-tls allowed-cn allowed-hostname skip-client-san-verification`) {
		keys["client-transport-security."+key], keys["peer-transport-security."+key] = nil, nil
	}
	output, err := checkConfig(t, nil, "--config-file="+saved(t, string(must(json.Marshal(keys))(t))))
	require.NoError(t, err, output)
}

func TestSettingsInOneFileStartEitherServerAlike(t *testing.T) {
	ctx := begin(t)
	m := harness.New(t, harness.Config{Size: 1}).Members[0]
	m.Flags = []string{"--config-file=" + saved(t, strings.ReplaceAll(fmt.Sprintf(`# A member.
name: 'from-file'
data-dir: %s
wal-dir:
listen-client-urls: %[2]s
advertise-client-urls: %[2]s
listen-peer-urls: %[3]s
initial-advertise-peer-urls: %[3]s
initial-cluster: from-file=%[3]s
initial-cluster-token: other
max-request-bytes: 1e3
log-outputs: [stderr]
`, m.DataDir, m.ClientURL, m.PeerURL), "\n", "\r\n"))}
	var ids []uint64
	for _, m.Binary = range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
		m.Start()
		require.Equal(t, "from-file", must(m.Client().MemberList(ctx))(t).Members[0].Name)
		require.ErrorContains(t, errorOf(m.Client().Put(ctx, "k", strings.Repeat("v", 1001))), "request is too large")
		ids = append(ids, m.ID())
		m.Kill()
		m.Wipe()
	}
	require.Equal(t, ids[0], ids[1])
}

func TestLogsRotate(t *testing.T) {
	begin(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "member.log")
	old := strings.Repeat("an earlier line\n", 1<<16)
	require.NoError(t, os.WriteFile(path, []byte(old), 0o640))
	m := harness.Single(t, "--log-outputs=stdout,"+path, "--enable-log-rotation", `--log-rotation-config-json={"maxsize":1,"compress":true}`)
	var backups []string
	harness.Eventually(t, "a compressed file", func(context.Context) error {
		backups = must(filepath.Glob(dir + "/member-*.log.gz"))(t)
		return expect(1, len(backups))
	})
	m.Stop()
	backup := must(os.Open(backups[0]))(t)
	defer backup.Close()
	require.True(t, old == string(must(io.ReadAll(must(gzip.NewReader(backup))(t)))(t)))
	require.Equal(t, m.Log(), string(must(os.ReadFile(path))(t)))
	require.EqualValues(t, 0o640, must(os.Stat(path))(t).Mode())
	components := map[any]bool{}
	for line := range strings.Lines(m.Log()) {
		var fields map[string]any
		require.NoError(t, json.Unmarshal([]byte(line), &fields))
		must(time.Parse(time.RFC3339, fields["ts"].(string)))(t)
		components[fields["component"]] = true
	}
	require.Subset(t, components, map[any]bool{"supervisor": true, "raft": true, "wal": true})
}

func TestLogsOnAFullDiskStopNothing(t *testing.T) {
	begin(t)
	m := harness.Single(t, "--log-outputs=/dev/full,stderr", "--log-format=console")
	put(t, m.Client(), "k", "v")
	require.Equal(t, 1, strings.Count(m.Log(), "\ta log output is failing\t"))
}

// The member runs where /run is a directory of the test's, which plays the journal.
func TestLogsGoToTheJournal(t *testing.T) {
	begin(t)
	run := harness.TempDir(t)
	m := harness.New(t, harness.Config{Size: 1, Flags: []string{"--log-outputs=systemd/journal", "--max-wals=1"}}).Members[0]
	m.Binary = saved(t, fmt.Sprintf("#!/bin/sh\nexec unshare -rm sh -c 'mount --bind %s /run && exec \"$@\"' sh %s \"$@\"\n", run, m.Binary))
	require.NoError(t, os.Chmod(m.Binary, 0o700))
	m.Start() // With no journal, its lines go to standard error.
	m.Stop()

	require.NoError(t, os.MkdirAll(run+"/systemd/journal", 0o700))
	journal := must(net.ListenPacket("unixgram", run+"/systemd/journal/socket"))(t)
	defer journal.Close()
	journal.SetDeadline(time.Now().Add(harness.Patience))
	m.Launch()
	entryWith := func(text string) string {
		for buffer := make([]byte, 1<<16); ; {
			size, _, err := journal.ReadFrom(buffer)
			require.NoError(t, err)
			if entry := string(buffer[:size]); strings.Contains(entry, text) {
				return entry
			}
		}
	}
	require.Subset(t, strings.Split(entryWith("--max-wals"), "\n"),
		[]string{"PRIORITY=4", "SYSLOG_IDENTIFIER=bulkhead", "BULKHEAD_COMPONENT=supervisor", "BULKHEAD_MSG=check the configuration"})
	require.Regexp(t, `(?s)^MESSAGE=\{"level":"info".*\}\nPRIORITY=6\n`, entryWith("ready to serve client requests"))
	require.Empty(t, m.Log())
}
