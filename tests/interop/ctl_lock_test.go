package interop

import (
	"context"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// It ignores SIGTERM, and has a child, and an orphan in a session of its own.
const stubbornCommand = `trap '' TERM; sleep 600 & orphan=$(setsid sleep 600 >/dev/null 2>&1 & echo $!); echo "pids $$ $! $orphan."; wait`

func TestCtlLockStopsItsCommandWhenTheLockIsLost(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{"revoked", "deleted", "unreachable", "killed"} {
		t.Run(cause, func(t *testing.T) {
			ctx, m := begin(t), harness.Single(t)
			lock := ctlAt(t, m.ClientURL).start("lock", "l", "--ttl=6", "--", "sh", "-c", stubbornCommand)
			lock.WaitForLog(".\n")
			var pids []int
			for _, word := range regexp.MustCompile(`pids (\d+) (\d+) (\d+)\.`).FindStringSubmatch(lock.Log())[1:] {
				pids = append(pids, must(strconv.Atoi(word))(t))
			}
			requireGone := func(context.Context) error {
				for _, pid := range pids {
					if err := syscall.Kill(pid, 0); err != syscall.ESRCH {
						return expect(error(syscall.ESRCH), err)
					}
				}
				return nil
			}
			t.Cleanup(func() {
				for i := 0; t.Failed() && i < len(pids); i++ {
					syscall.Kill(pids[i], syscall.SIGKILL)
				}
			})

			held := get(t, m.Client(), "l/", clientv3.WithPrefix()).Kvs[0]
			switch cause {
			case "revoked":
				must(m.Client().Revoke(ctx, clientv3.LeaseID(held.Lease)))(t)
			case "deleted":
				must(m.Client().Delete(ctx, string(held.Key)))(t)
			case "unreachable":
				m.Kill()
			case "killed":
				require.NoError(t, syscall.Kill(lock.Pids()[0], syscall.SIGKILL))
				harness.Eventually(t, "the command to be stopped", requireGone)
				return
			}
			require.Equal(t, 1, lock.Wait().ExitCode())
			require.NoError(t, requireGone(ctx))
			require.Contains(t, lock.Log(), "Error: session expired")
		})
	}
}
