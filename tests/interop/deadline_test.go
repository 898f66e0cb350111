package interop

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bulkhead/tests/interop/harness"
)

// lateContext tells the server of a deadline, but leaves it to the server to act on it, as a client whose timer is late does.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

func TestErrorsADeadlineInsideALargeReply(t *testing.T) {
	ctx := begin(t)
	m := harness.Single(t)
	for i := range 20 {
		put(t, m.Client(), fmt.Sprint("k", i), strings.Repeat("v", 1_000_000))
	}
	kv, all := pb.NewKVClient(m.Conn()), &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l")}
	began := time.Now()
	must(kv.Range(ctx, all))(t)
	whole := time.Since(began)
	const calls = 20
	for i := range time.Duration(calls) {
		_, err := kv.Range(lateContext{ctx, time.Now().Add(whole * (i + 1) / calls / 2)}, all)
		require.Contains(t, []codes.Code{codes.OK, codes.DeadlineExceeded}, status.Code(err), "%v", err)
	}
}
