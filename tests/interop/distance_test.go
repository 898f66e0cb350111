package interop

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

// Release 0.1.0 has a smaller window of chunks, and gives up on a sender that exceeds it.
func TestReleaseExchangesSnapshotsOfManyChunksOverALongLink(t *testing.T) {
	t.Parallel()
	older, newer := harness.ReleasedBinary(), harness.ServerBinary()
	for name, pair := range map[string]struct{ sender, receiver string }{
		"to the release": {newer, older}, "from the release": {older, newer}, "without it": {newer, newer},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := begin(t)
			c := harness.New(t, harness.Config{Size: 1, Binary: pair.sender, RoundTrip: 20 * time.Millisecond,
				Flags: slices.Concat(shortLog, patientFlags)}).Start()
			leader := c.Members[0]
			values := make([][]byte, 200) // 50 chunks.
			for i := range values {
				values[i] = make([]byte, 256<<10)
				rand.Read(values[i])
				must(leader.Client().Put(ctx, fmt.Sprint(i), string(values[i])))(t)
			}
			fallBehind(harness.StartLoad(t, leader.Client()))
			learner, _ := c.Announce(true)
			learner.Binary = pair.receiver
			learner.Start()
			learner.WaitForLog(installedText)
			for i, value := range values {
				got := must(learner.Client().Get(ctx, fmt.Sprint(i), clientv3.WithSerializable()))(t)
				require.True(t, len(got.Kvs) == 1 && slices.Equal(got.Kvs[0].Value, value), "key %d", i)
			}
		})
	}
}
