package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

func storeDir(m *harness.Member) string { return filepath.Join(m.DataDir, "member/store") }

// faultyDisk is a member's disk under tests/support/disk_faults, whose README has the language of the rules.
type faultyDisk struct {
	t       *testing.T
	m       *harness.Member
	control string
}

// useFaultyDisk takes effect at the member's next start.
func useFaultyDisk(t *testing.T, m *harness.Member) faultyDisk {
	d := faultyDisk{t, m, harness.TempDir(t)}
	m.Env = append(m.Env, "LD_PRELOAD="+firstBuild("../tests/libdisk_faults.so"), "BULKHEAD_DISK_FAULTS="+d.control)
	return d
}

// setRule applies an operation and its effect, such as "write hang", to the paths in the store that begin with prefix.
func (d faultyDisk) setRule(rule, prefix string) {
	draft := filepath.Join(d.control, "rules.new")
	require.NoError(d.t, os.WriteFile(draft, []byte(rule+" "+filepath.Join(storeDir(d.m), prefix)+"\n"), 0o600))
	require.NoError(d.t, os.Rename(draft, filepath.Join(d.control, "rules")))
}

// heal removes the rule, and switches the disk on.
func (d faultyDisk) heal() {
	for _, name := range []string{"rules", "off"} {
		require.NoError(d.t, os.RemoveAll(filepath.Join(d.control, name)))
	}
}

func (d faultyDisk) isOff() bool { return errorOf(os.Stat(filepath.Join(d.control, "off"))) == nil }

// awaitOffOrReady reports whether a "cut" rule switched the disk off before the member was ready.
func (d faultyDisk) awaitOffOrReady() bool {
	harness.Eventually(d.t, "the disk to go off", func(context.Context) error {
		return expect(true, d.isOff() || strings.Contains(d.m.Log(), harness.ReadyMessage))
	})
	return d.isOff()
}

// record takes the data directory as synced, and from the next start keeps track of what is not.
func (d faultyDisk) record() {
	tryTool(firstBuild("../tests/cut_power"), d.control, d.m.DataDir).ok(d.t)
	d.m.Env = append(d.m.Env, "BULKHEAD_DISK_RECORD="+d.m.DataDir)
}

// loseUnsynced leaves the data directory of a dead member as a power cut might.
func (d faultyDisk) loseUnsynced(seed uint64) {
	tryTool(firstBuild("../tests/cut_power"), d.control, d.m.DataDir, fmt.Sprint(seed)).ok(d.t)
}
