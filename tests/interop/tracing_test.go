package interop

import (
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"bulkhead/tests/interop/harness"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

const callerSpan = "00f067aa0ba902b7"

type exportedSpan struct {
	*tracepb.Span
	attributes map[string]string // With those of its resource.
}

// collector is an OTLP receiver built from OpenTelemetry's own definitions.
type collector struct {
	collectorpb.UnimplementedTraceServiceServer
	address string
	gate    sync.RWMutex // While it is locked, exports hang.

	mu    sync.Mutex
	spans []exportedSpan
}

func startCollector(t *testing.T) *collector {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	c, server := &collector{address: listener.Addr().String()}, grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(server, c)
	go server.Serve(listener)
	t.Cleanup(server.Stop)
	return c
}

func (c *collector) flags(more ...string) []string {
	return append(more, "--enable-distributed-tracing=true", "--distributed-tracing-address="+c.address)
}

func (c *collector) Export(_ context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.gate.RLock()
	defer c.gate.RUnlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				attributes := map[string]string{}
				for _, each := range slices.Concat(resource.Resource.Attributes, span.Attributes) {
					attributes[each.Key] = each.Value.GetStringValue()
				}
				c.spans = append(c.spans, exportedSpan{span, attributes})
			}
		}
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *collector) find(wanted func(exportedSpan) bool) []exportedSpan {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.spans), func(span exportedSpan) bool { return !wanted(span) })
}

func (c *collector) trace(id string) []exportedSpan {
	return c.find(func(span exportedSpan) bool { return hex.EncodeToString(span.TraceId) == id })
}

// await waits for exactly these spans, each written as "member component name", of which the first is the call's.
func (c *collector) await(t *testing.T, id string, wanted ...string) exportedSpan {
	t.Helper()
	var spans []exportedSpan
	describe := func(span exportedSpan) string {
		return span.attributes["bulkhead.member"] + " " + span.attributes["bulkhead.component"] + " " + span.Name
	}
	harness.Eventually(t, "the spans of "+id, func(context.Context) error {
		var got []string
		spans = c.trace(id)
		for _, span := range spans {
			got = append(got, describe(span))
		}
		return expect(fmt.Sprintf("%q", slices.Sorted(slices.Values(wanted))), fmt.Sprintf("%q", slices.Sorted(slices.Values(got))))
	})
	root := spans[slices.IndexFunc(spans, func(span exportedSpan) bool { return describe(span) == wanted[0] })]
	require.Equal(t, tracepb.Span_SPAN_KIND_SERVER, root.Kind)
	for _, span := range spans {
		require.LessOrEqual(t, root.StartTimeUnixNano, span.StartTimeUnixNano)
		require.Less(t, span.StartTimeUnixNano, span.EndTimeUnixNano)
		require.NotContains(t, span.String(), "hunter2")
		require.True(t, span.Span == root.Span || slices.Equal(span.ParentSpanId, root.SpanId))
	}
	return root
}

func traceID(number int) string { return fmt.Sprintf("%032x", number) }

func traced(ctx context.Context, number int, flags string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "traceparent", "00-"+traceID(number)+"-"+callerSpan+"-"+flags)
}

func TestTracingCrossesEveryProcess(t *testing.T) {
	ctx := begin(t)
	spans := startCollector(t)
	// Long timeouts, since a change of leader would add spans.
	c := harness.New(t, harness.Config{Size: 3, Flags: spans.flags("--distributed-tracing-service-name=store",
		"--election-timeout=3000", "--disk-stall-timeout=1m")})
	for _, m := range c.Members {
		m.Flags = append(m.Flags, "--distributed-tracing-instance-id=id-"+m.Name)
	}
	c.Start().Converge()
	leader, m := c.Leader(), c.Follower()
	kv, key := pb.NewKVClient(m.Conn()), []byte("key")
	on := func(member *harness.Member, span string) string { return member.Name + " " + span }

	must(kv.Put(ctx, &pb.PutRequest{Key: key}))(t)
	must(kv.Put(traced(ctx, 1, "01"), &pb.PutRequest{Key: key, Value: []byte("hunter2")}))(t)
	wanted := []string{on(m, "api etcdserverpb.KV/Put")}
	for _, each := range c.Members {
		wanted = append(wanted, on(each, "raft raft commit"), on(each, "wal wal sync"), on(each, "apply apply entry"))
	}
	root := spans.await(t, traceID(1), wanted...)
	require.Equal(t, callerSpan, hex.EncodeToString(root.ParentSpanId))
	require.Equal(t, "store", root.attributes["service.name"])
	require.Equal(t, "id-"+m.Name, root.attributes["service.instance.id"])
	require.Equal(t, "Put", root.attributes["rpc.method"])

	must(kv.Range(traced(ctx, 2, "01"), &pb.RangeRequest{Key: key}))(t)
	spans.await(t, traceID(2), on(m, "api etcdserverpb.KV/Range"), on(m, "raft raft read index"), on(m, "apply apply query"))

	require.Error(t, errorOf(kv.Range(traced(ctx, 3, "01"), &pb.RangeRequest{Key: key, Serializable: true, Revision: 99})))
	root = spans.await(t, traceID(3), on(m, "api etcdserverpb.KV/Range"), on(m, "apply apply query"))
	require.Equal(t, tracepb.Status_STATUS_CODE_ERROR, root.Status.Code)

	must(pb.NewLeaseClient(m.Conn()).LeaseTimeToLive(traced(ctx, 4, "01"), &pb.LeaseTimeToLiveRequest{ID: 1}))(t)
	harness.Eventually(t, "the leader's span", func(context.Context) error {
		return expect(true, slices.ContainsFunc(spans.trace(traceID(4)), func(span exportedSpan) bool {
			return span.attributes["bulkhead.member"] == leader.Name && span.Name == "apply query"
		}))
	})
	// The rate is 0, so only what a client asked for was traced.
	require.Empty(t, spans.find(func(span exportedSpan) bool { return !strings.HasPrefix(hex.EncodeToString(span.TraceId), "00000000") }))
}

func TestTracingSamplesAndNeverBlocks(t *testing.T) {
	ctx := begin(t)
	spans := startCollector(t)
	link := filepath.Join(harness.TempDir(t), "etcd")
	require.NoError(t, os.Symlink(harness.ServerBinary(), link))
	config := harness.Config{Size: 1, Binary: link, Flags: spans.flags("--distributed-tracing-sampling-rate=1000000")}
	m := harness.New(t, config).Start().Members[0]
	kv, read := pb.NewKVClient(m.Conn()), &pb.RangeRequest{Key: []byte("key"), Serializable: true}

	must(kv.Range(traced(ctx, 1, "00"), read))(t)
	must(kv.Range(metadata.AppendToOutgoingContext(ctx, "traceparent", "nonsense"), read))(t)
	httpDo(t, http.MethodPost, m.ClientURL+"/v3/kv/range", `{"key":"eQ==","serializable":true}`,
		"Grpc-Metadata-Traceparent", "00-"+traceID(2)+"-"+callerSpan+"-01")
	spans.await(t, traceID(2), m.Name+" api etcdserverpb.KV/Range", m.Name+" apply apply query")
	require.Empty(t, spans.trace(traceID(1)))
	require.Len(t, spans.find(func(span exportedSpan) bool {
		return len(span.ParentSpanId) == 0 && span.Name == "etcdserverpb.KV/Range"
	}), 1)

	// With a collector that hangs, requests go on and spans are dropped.
	spans.gate.Lock()
	harness.Eventually(t, "dropped spans", func(context.Context) error {
		putMany(t, m.Client(), "key", 500, "value")
		return expect(true, scrape(t, m.ClientURL).sum("bulkhead_trace_spans_dropped_total") > 0)
	})
	spans.gate.Unlock()

	awaitSuccessor := func(old, trace int) {
		harness.Eventually(t, "spans from a new exporter", func(context.Context) error {
			if pids := m.Pids(); len(pids) != 6 || slices.Contains(pids, old) {
				return fmt.Errorf("the processes are %v", pids)
			}
			must(kv.Range(traced(ctx, trace, "01"), read))(t)
			return expect(true, len(spans.trace(traceID(trace))) > 0)
		})
	}
	exporter := pidOfProgram(t, m, "bulkhead-trace")
	m.KillOne(exporter)
	awaitSuccessor(exporter, 3)
	exporter = pidOfProgram(t, m, "bulkhead-trace")
	must(exec.Command(harness.CtlBinary(), "component", "restart", "supervisor", "--data-dir", m.DataDir).Output())(t)
	awaitSuccessor(exporter, 4)
	m.Stop()
}

func TestTracingCostsNothingWhenOff(t *testing.T) {
	begin(t)
	m := harness.Single(t)
	require.Len(t, m.Pids(), 5)
	for _, pid := range []int{m.Pids()[0], pidOfProgram(t, m, "bulkhead-api")} {
		require.NotContains(t, string(must(os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)))(t)), "libgrpc")
	}
}
