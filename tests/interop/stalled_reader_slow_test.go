//go:build slow

package interop

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/harness"
)

func TestSlowReaderFinishesAndAStalledOneIsDropped(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for i := range 8 {
		put(t, m.Client(), strings.Repeat("k", i+1), strings.Repeat("x", 1<<20))
	}
	// They share a connection, so that only the progress of each stream can tell them apart.
	b := bareOn(harness.Dial(t, m.ClientURL, grpc.WithStaticStreamWindowSize(64<<10)))
	stalled, slow := must(b.Snapshot(ctx, &pb.SnapshotRequest{}))(t), must(b.Snapshot(ctx, &pb.SnapshotRequest{}))(t)
	const openReads = "etcd_mvcc_db_open_read_transactions"
	awaitMetrics(t, m.ClientURL, openReads+" == 2")
	for scrape(t, m.ClientURL).sum(openReads) == 2 {
		must(slow.Recv())(t)
		time.Sleep(10 * time.Second)
	}
	drain := func(stream pb.Maintenance_SnapshotClient) (err error) {
		for err == nil {
			_, err = stream.Recv()
		}
		return err
	}
	require.Equal(t, io.EOF, drain(slow))
	require.ErrorContains(t, drain(stalled), "stopped reading")
}
