package interop

import (
	"context"
	"os/exec"
	"slices"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

const (
	proxyReady     = "ready to proxy client requests"
	memberWatchers = "etcd_debugging_mvcc_watcher_total"
)

// runningProxy is a gateway or a gRPC proxy.
type runningProxy struct {
	*harness.Process
	address, url string
}

func spawnProxy(t testing.TB, command string, environment []string, flags ...string) runningProxy {
	t.Helper()
	return spawnProxyUnder(t, nil, command, environment, flags...)
}

// spawnProxyUnder runs it through a wrapper such as prlimit.
func spawnProxyUnder(t testing.TB, wrapper []string, command string, environment []string, flags ...string) runningProxy {
	t.Helper()
	address := harness.Address(t)
	words := slices.Concat(wrapper, []string{harness.ServerBinary(), command, "start", "--listen-addr=" + address}, flags)
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Dir, cmd.Env = harness.TempDir(t), append(harness.Environ(), environment...)
	return runningProxy{harness.Spawn(t, command, cmd), address, "http://" + address}
}

func startProxy(t testing.TB, command string, flags ...string) runningProxy {
	t.Helper()
	p := spawnProxy(t, command, nil, flags...)
	p.WaitForLog(proxyReady)
	return p
}

func endpointsFlag(members ...*harness.Member) string {
	var urls []string
	for _, m := range members {
		urls = append(urls, m.ClientURL)
	}
	return "--endpoints=" + strings.Join(urls, ",")
}

func grpcProxyFor(t testing.TB, m *harness.Member, flags ...string) runningProxy {
	t.Helper()
	return startProxy(t, "grpc-proxy", append(flags, endpointsFlag(m))...)
}

func (p runningProxy) bare(t testing.TB) bare { return bareOn(harness.Dial(t, p.url)) }

// openWatcher makes a stream with one watcher, and returns the answer to its create request.
func (b bare) openWatcher(ctx context.Context, t testing.TB, create *pb.WatchCreateRequest) (pb.Watch_WatchClient, *pb.WatchResponse) {
	t.Helper()
	stream := must(b.Watch(ctx))(t)
	stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv reports a failure.
	return stream, must(stream.Recv())(t)
}

// eventRevisions reads a stream until it has had the event of revision last.
func eventRevisions(t testing.TB, stream pb.Watch_WatchClient, last int64) (revisions []int64) {
	t.Helper()
	for len(revisions) == 0 || revisions[len(revisions)-1] < last {
		response := must(stream.Recv())(t)
		if response.Canceled {
			t.Fatalf("cancelled: %v", response)
		}
		for _, event := range response.Events {
			revisions = append(revisions, event.Kv.ModRevision)
		}
	}
	return revisions
}
