package interop

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

var loopback = []string{"127.0.0.1"}

func newCA(t testing.TB) *harness.CA { return harness.NewCA(t, harness.Cert{CN: "ca"}) }

// secureMember prepares a lone member with mutual TLS on both ports.
func secureMember(t testing.TB, ca *harness.CA, flags ...string) *harness.Member {
	return harness.New(t, harness.Config{Size: 1, CA: ca, Flags: flags}).Members[0]
}

func overwrite(t testing.TB, path string, parts ...[]byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, slices.Concat(parts...), 0o600))
}

func fileOf(t testing.TB, parts ...[]byte) string {
	path := filepath.Join(harness.TempDir(t), "file")
	overwrite(t, path, parts...)
	return path
}

func httpsClient(t testing.TB, config *tls.Config, http2 bool) *http.Client {
	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: http2}
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: harness.Patience}
}

// greet asks either port for /version on a new connection. In TLS 1.3 only that shows whether we were let in.
func greet(url string, config *tls.Config) (*tls.ConnectionState, error) {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}, Timeout: harness.Patience}
	response, err := client.Get(url + "/version")
	if err != nil {
		return nil, err
	}
	response.Body.Close()
	return response.TLS, expect(http.StatusOK, response.StatusCode)
}

func waitUntilAdmitted(t testing.TB, url string, config *tls.Config) {
	t.Helper()
	harness.Eventually(t, url+" to admit us", func(context.Context) error { return errorOf(greet(url, config)) })
}

func waitUntilRefused(t testing.TB, url string, config *tls.Config, alert string) {
	t.Helper()
	harness.Eventually(t, url+" to refuse us", func(context.Context) error {
		_, err := greet(url, config)
		return expect(true, err != nil && strings.Contains(err.Error(), alert))
	})
}

// linesWith counts the lines of a member's log that hold all the parts.
func linesWith(m *harness.Member, parts ...string) (count int) {
	for line := range strings.Lines(strings.ReplaceAll(m.Log(), `\"`, `"`)) {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			count++
		}
	}
	return count
}

func waitForLine(t testing.TB, m *harness.Member, parts ...string) {
	t.Helper()
	harness.Eventually(t, fmt.Sprintf("%s to log %q", m.Name, parts), func(context.Context) error {
		return expect(true, linesWith(m, parts...) > 0)
	})
}

// pidOfProgram finds one of a member's daemons, such as "bulkhead-raft".
func pidOfProgram(t testing.TB, m *harness.Member, program string) int {
	t.Helper()
	for _, pid := range m.Pids() {
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); string(name) == program+"\n" {
			return pid
		}
	}
	t.Fatalf("%s has no %s", m.Name, program)
	return 0
}
