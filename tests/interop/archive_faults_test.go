package interop

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// swapStore restarts the member on the store in dir, and leaves its own there instead.
func swapStore(t *testing.T, m *harness.Member, dir string) {
	m.Stop()
	store := filepath.Join(m.DataDir, "member/store")
	for _, move := range [][2]string{{store, dir + ".old"}, {dir, store}, {dir + ".old", dir}} {
		require.NoError(t, os.Rename(move[0], move[1]))
	}
	m.Start()
}

func TestArchiveOutlivesAMemberThatDiverged(t *testing.T) {
	// The wrong store has the same revision but another digest, or a later revision.
	for _, extraRevisions := range []int{0, 20} {
		t.Run(fmt.Sprint(extraRevisions), func(t *testing.T) {
			ctx := begin(t)
			m := harness.Single(t)
			put(t, m.Client(), "k", "wrong")
			putEach(t, m.Client(), "extra", extraRevisions, "")
			m.Stop()
			other := filepath.Join(harness.TempDir(t), "store")
			require.NoError(t, os.Rename(filepath.Join(m.DataDir, "member/store"), other))
			m.Wipe()
			m.Start()
			put(t, m.Client(), "k", "right")
			for range 40 {
				must(m.Client().Delete(ctx, "absent"))(t)
			}
			a := newArchiver(t, m)
			running := a.launch()
			a.catchUp()

			swapStore(t, m, other)
			require.Equal(t, "wrong", valueOf(t, m.Client(), "k"))
			a.refuses("gives another state", "--to-time="+a.catchUp().Format(time.RFC3339Nano))
			swapStore(t, m, other)
			put(t, m.Client(), "after", "")
			a.catchUp()
			require.True(t, running.Running())
			require.Equal(t, inventory(ctx, t, m), inventory(ctx, t, a.restore()))
		})
	}
}

func TestArchiveWithALogFileDamagedOrMissing(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	a := newArchiver(t, m)
	archiveOf := func(value string) (revision int64) {
		running := a.launch()
		a.catchUp()
		revision = put(t, m.Client(), "k", value)
		a.catchUp()
		require.Zero(t, running.interrupt())
		return revision
	}
	archiveOf("one")
	second := archiveOf("two")
	logs := must(filepath.Glob(a.dir + "/log-*"))(t)
	require.NoError(t, os.Truncate(logs[1], must(os.Stat(logs[1]))(t).Size()-5))
	archiveOf("three")
	require.Equal(t, "two", valueOf(t, a.restore(toRevision(second)).Client(), "k"))
	require.NoError(t, os.Remove(logs[1]))
	archiveOf("four")
	require.Equal(t, "four", valueOf(t, a.restore().Client(), "k"))

	require.NoError(t, os.Remove(must(filepath.Glob(a.dir + "/log-*"))(t)[1]))
	a.refuses("is missing")
	require.Contains(t, a.run("archive", "status", a.dir).stderr, "is missing")
}

func TestArchiveRefusesAWipedClusterWhoseLogIsCut(t *testing.T) {
	begin(t)
	m := harness.Single(t, quicklyCutLog...)
	a := newArchiver(t, m)
	running := a.launch()
	revision := put(t, m.Client(), "k", "first")
	a.catchUp()
	require.Zero(t, running.interrupt())
	m.Kill()
	m.Wipe()
	for range 2 {
		m.Start()
		putEach(t, m.Client(), "k", 200, "second")
		m.Stop()
	}
	m.Start()
	refused := a.launch()
	refused.WaitForLog("most of its members are new")
	require.Equal(t, 3, refused.Wait().ExitCode())

	other := ctlAt(t, harness.Single(t).ClientURL).with("undelete", "k", fmt.Sprint("--rev=", revision), "--archive", a.dir, "--yes")
	require.Contains(t, other.run().stderr, "give --other-cluster")
	require.Contains(t, other.ok("--other-cluster"), "put back 1 key")
}

func TestArchiveGetsPastAFullDiskWithALowerKeep(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	a := newArchiver(t, m)
	running := a.launch("--base-every=300ms", "--close-every=300ms")
	for bases := 1; bases <= 4; bases++ {
		put(t, m.Client(), "k", rand.Text())
		a.await("another base", func(s archiveStatus) bool { return s.Spans[0].Bases >= bases })
	}
	a.catchUp()
	require.Zero(t, running.interrupt())

	const script = `mount -t tmpfs -o size=4m tmpfs "$2" && cp -a "$1" "$2/archive"
		cat /dev/zero >"$2/filler" 2>/dev/null
		"$0" archive "$2/archive" --endpoints "$3"
		echo "ended with $?"
		"$0" archive "$2/archive" --endpoints "$3" --keep=1ms
		exec "$0" archive "$2/archive" --endpoints "$3" --keep=1ms --base-every=1ms`
	full := harness.Spawn(t, "archive", exec.Command("unshare", "--map-root-user", "--mount",
		"bash", "-c", script, harness.CtlBinary(), a.dir, harness.TempDir(t), m.ClientURL))
	full.WaitForLog("ended with 1")
	require.Contains(t, full.Log(), "No space left")
	keepWriting(t, m)
	full.WaitForLog("saved a base")
}

func TestArchiveIsNotLeftUnpackedByAStopSignal(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	a := newArchiver(t, m)
	a.launch().WaitForLog("saved a base")
	revision := put(t, m.Client(), "k", "secret")
	must(m.Client().Delete(ctx, "k"))(t)
	a.catchUp()

	scratch := harness.TempDir(t)
	a.env = append(a.env, "TMPDIR="+scratch)
	for _, stop := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
		harness.Eventually(t, "a stop while it is unpacked", func(context.Context) error {
			running := a.start("undelete", "k", fmt.Sprint("--rev=", revision), "--archive", a.dir, "--dry-run")
			for running.Running() && len(namesIn(t, scratch)) == 0 {
				runtime.Gosched()
			}
			running.Signal(stop)
			succeeded := running.Wait().Success()
			require.Empty(t, namesIn(t, scratch))
			return expect(false, succeeded)
		})
	}
}
