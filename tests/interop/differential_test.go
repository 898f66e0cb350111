package interop

import (
	"context"
	"flag"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/differential"
	"bulkhead/tests/interop/harness"
)

const defaultRequests = 6 * differential.RoundSize

var (
	requestsFlag = flag.Int("requests", 0, "requests in the differential test (default: $BULKHEAD_REQUESTS, or "+strconv.Itoa(defaultRequests)+")")
	seedFlag     = flag.Uint64("seed", 0, "seed of the differential test (default: $BULKHEAD_SEED, or random)")
	shrinkFlag   = flag.Duration("shrink", time.Minute, "how long the differential test looks for a shorter failing sequence")
)

func TestDifferential(t *testing.T) {
	t.Parallel()
	config := differential.Config{
		Reference:  differential.Server{Binary: harness.ReferenceBinary()},
		Subject:    differential.Server{Binary: harness.ServerBinary()},
		Seed:       *seedFlag,
		Requests:   defaultRequests,
		ShrinkTime: *shrinkFlag,
	}
	if config.Seed == 0 {
		config.Seed = harness.Seed(t)
	}
	if *requestsFlag != 0 {
		config.Requests = *requestsFlag
	} else if text := os.Getenv("BULKHEAD_REQUESTS"); text != "" {
		config.Requests = must(strconv.Atoi(text))(t)
	}
	require.Positive(t, config.Requests)

	coverage, failure := differential.Run(t, config)
	if failure != nil {
		t.Fatal(failure)
	}
	for _, kind := range slices.Sorted(maps.Keys(coverage)) {
		t.Logf("%7d %s", coverage[kind], kind)
	}
}

// The tests below check the differential test itself, with etcd on both sides.

func findInjected(t *testing.T, subject differential.Server) *differential.Failure {
	t.Helper()
	subject.Binary = harness.ReferenceBinary()
	_, failure := differential.Run(t, differential.Config{
		Reference: differential.Server{Binary: subject.Binary}, Subject: subject,
		Seed: 1, Requests: 500, ShrinkTime: 10 * time.Second,
	})
	require.NotNil(t, failure, "the difference went unnoticed")
	require.NoError(t, failure.Trouble)
	t.Log(failure)
	return failure
}

func TestDifferentialFindsAnotherError(t *testing.T) {
	t.Parallel()
	failure := findInjected(t, differential.Server{Flags: []string{"--max-txn-ops=3"}})
	require.Len(t, failure.Requests, 1, "one transaction is enough to show it")
	require.Contains(t, failure.Subject, "too many operations")
}

func TestDifferentialFindsAnotherEvent(t *testing.T) {
	t.Parallel()
	tamper := func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string,
		open grpc.Streamer, options ...grpc.CallOption,
	) (grpc.ClientStream, error) {
		stream, err := open(ctx, desc, conn, method, options...)
		return wrongVersions{stream}, err
	}
	failure := findInjected(t, differential.Server{DialOptions: []grpc.DialOption{grpc.WithStreamInterceptor(tamper)}})
	require.Contains(t, strings.Join(failure.Requests, "\n"), "create_request")
	require.Contains(t, failure.Subject, "424242")
}

type wrongVersions struct{ grpc.ClientStream }

func (w wrongVersions) RecvMsg(message any) error {
	err := w.ClientStream.RecvMsg(message)
	if response, ok := message.(*pb.WatchResponse); ok {
		for _, event := range response.Events {
			event.Kv.Version = 424242
		}
	}
	return err
}
