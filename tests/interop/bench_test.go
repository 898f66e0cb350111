package interop

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

func TestBenchIsolationWorkloads(t *testing.T) {
	t.Parallel()
	// The script's reference may be any program, so that is the place of the server under test.
	cmd := exec.CommandContext(t.Context(), harness.FromRoot("scripts/bench"), "--only=etcd", "--pairs=1", "--scale=0.01",
		"--dir="+harness.TempDir(t), "scan", "defrag", "dead-disk", "failover", "slow-disks", "upgrade")
	cmd.Env = append(harness.Environ(), "BULKHEAD_ETCD="+harness.ServerBinary())
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	for _, row := range []string{
		`scan \| the leader's extra memory`, `scan \| a lone writer's p99`, `defrag \| longest write stall`,
		`dead-disk \| longest gap`, `failover \| longest gap`, `slow-disks \| elections`, `slow-disks \| writes that succeeded`,
		`upgrade \| longest write pause`,
	} {
		require.Regexp(t, row+` \|  \| [0-9]`, string(output))
	}
}
