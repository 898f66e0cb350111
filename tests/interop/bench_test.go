package interop

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// bench runs scripts/bench at a small scale, and requires a figure in each of the rows.
func bench(t *testing.T, workloads []string, rows ...string) {
	t.Helper()
	// The script's reference may be any program, so that is the place of the server under test.
	flags := []string{"--only=etcd", "--client=go", "--pairs=1", "--scale=0.01", "--dir=" + harness.TempDir(t)}
	cmd := exec.CommandContext(t.Context(), harness.FromRoot("scripts/bench"), append(flags, workloads...)...)
	cmd.Env = append(harness.Environ(), "BULKHEAD_ETCD="+harness.ServerBinary())
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	for _, row := range rows {
		require.Regexp(t, row+` \| Go \|  \| [0-9]`, string(output))
	}
}

func TestBenchIsolationWorkloads(t *testing.T) {
	t.Parallel()
	bench(t, []string{"scan", "defrag", "dead-disk", "failover", "slow-disks", "upgrade"},
		`scan \| the leader's extra memory`, `scan \| a lone writer's p99`, `defrag \| longest write stall`,
		`dead-disk \| longest gap`, `failover \| longest gap`, `slow-disks \| elections`, `slow-disks \| writes that succeeded`,
		`upgrade \| longest write pause`)
}

func TestBenchKubernetesAndGrowthWorkloads(t *testing.T) {
	t.Parallel()
	bench(t, []string{"--scale=0.005", "kubernetes", "kubernetes-busy", "soak", "versions", "idle-watchers", "growth", "big-store"},
		`kubernetes \| CPU an operation`, `soak \| a member's disk, last third over second`,
		`versions \| CPU a get, many versions over one`, `idle-watchers \| CPU a put, with over without`,
		`growth \| CPU a put, larger over smaller`, `growth \| restart, larger over smaller`,
		`big-store \| restart`, `big-store \| time until a new member votes`)
}

func TestBenchWatchAndStoreWorkloads(t *testing.T) {
	t.Parallel()
	bench(t, []string{"watch", "watchers", "list", "restart", "leases"},
		`watch \| CPU a delivered event`, `watchers \| memory a watch`, `list \| time`,
		`restart \| time to the first linearizable read`, `restart \| memory once loaded`,
		`leases \| how late the last key goes`)
}
