package interop

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// tool finds a program that a test needs. Without it the test fails rather than skips.
func tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	require.NoError(t, err, "scripts/interop installs %s, or says how to", name)
	return path
}

func TestClientPython(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	// Debian's modules are visible to Debian's interpreter only.
	cmd := exec.Command(tool(t, "/usr/bin/python3"), "clients/with_etcd3.py", strings.TrimPrefix(m.ClientURL, "http://"))
	require.True(t, harness.Spawn(t, "python", cmd).Wait().Success())
	require.Equal(t, "python", valueOf(t, m.Client(), "done"))
}

func TestClientNode(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	cmd := exec.Command(tool(t, "node"), "clients/with_etcd3.js", m.ClientURL)
	cmd.Env = append(harness.Environ(), "NODE_PATH="+harness.FromRoot("build/interop/npm/node_modules"))
	require.True(t, harness.Spawn(t, "node", cmd).Wait().Success())
	require.Equal(t, "node", valueOf(t, m.Client(), "done"))
}

func TestClientJava(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	libraries := harness.FromRoot("build/interop/jetcd/lib") + "/*"
	cmd := exec.Command(tool(t, "java"), "-XX:TieredStopAtLevel=1", "-cp", libraries, "clients/WithJetcd.java", m.ClientURL)
	require.True(t, harness.Spawn(t, "java", cmd).Wait().Success())
	require.Equal(t, "java", valueOf(t, m.Client(), "done"))
}
