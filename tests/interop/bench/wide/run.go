package wide

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"bulkhead/tests/interop/bench/cpu"
	"bulkhead/tests/interop/harness"
)

// A run is one case on one server.
type run struct {
	*deployment
	*inputs
	t      testing.TB
	ctx    context.Context // Has the user's token, if the route has auth.
	spec   Case
	admin  *client // For preparing and checking: at the leader, over gRPC, as root.
	result Result
}

// An operation is what is timed. Its number is below the case's total, and no two get the same.
type operation func(number int)

func runCase(t testing.TB, d *deployment, c Case) Result {
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	r := &run{deployment: d, inputs: newInputs(c, d.Seed, d.Scale), t: t, ctx: withToken(ctx, d.token), spec: c,
		admin: newClient(ctx, d.cluster.Leader().Conn())}
	c.script(r)
	r.result.Case, r.result.Inputs = c.name, strings.Join(r.described, ", ")
	r.result.CPUTarget, r.result.MedianTarget = cmp.Or(c.cpuTarget, c.target, "1"), cmp.Or(c.target, "1")
	return r.result
}

// dial makes an official client, which the caller must close.
func (r *run) dial(url string) *clientv3.Client {
	return must(clientv3.New(clientv3.Config{Endpoints: []string{url}, TLS: r.clientTLS, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{grpc.WithNoProxy()}}))
}

func (r *run) clientOn(official *clientv3.Client) *client {
	c := newClient(r.ctx, official.ActiveConnection())
	c.official, c.url = official, official.Endpoints()[0]
	return c
}

// connect makes a client with a connection of its own, by the case's route.
func (r *run) connect(url string) (c *client) {
	if r.json {
		conn := &jsonConn{transport: &http.Transport{TLSClientConfig: r.clientTLS, DisableCompression: true}}
		r.t.Cleanup(conn.transport.CloseIdleConnections)
		c = newClient(r.ctx, conn)
		c.url, conn.owner = url, c
	} else {
		official := r.dial(url)
		r.t.Cleanup(func() { official.Close() })
		c = r.clientOn(official)
	}
	// This opens the connection, and waits until the member has applied what the script prepared.
	c.get(&pb.RangeRequest{Key: []byte(keyRoot)})
	clear(c.called)
	return c
}

// connectAll spreads the clients over the members. Over gRPC, about ten clients share a connection.
func (r *run) connectAll() (clients []*client) {
	urls, connections := r.urls(r.spec.atFollower), 3*(1+r.clients/30)
	for i := range r.clients {
		if r.json || i < connections {
			clients = append(clients, r.connect(urls[i%len(urls)]))
		} else {
			clients = append(clients, r.clientOn(clients[i%connections].official))
		}
		clients[i].number = i
	}
	return clients
}

// together calls work for each number below count, all at once. It fails as soon as one call does, since the others
// may be waiting for that one; the end of the case ends them.
func together(count int, work func(i int)) {
	results := make(chan error, count)
	for i := range count {
		go func() { results <- catch(func() { work(i) }) }()
	}
	for range count {
		check(<-results)
	}
}

// measure is measureEach for an operation that needs nothing prepared for each client.
func (r *run) measure(operate func(c *client, number int)) {
	r.measureEach(func(c *client) operation { return func(number int) { operate(c, number) } })
}

// measureEach connects the clients, prepares each, and times the operations. CPU is counted from when the servers are
// idle until they are idle again, so it includes the background work that the operations cause and no other.
func (r *run) measureEach(prepare func(c *client) operation) {
	clients := r.connectAll()
	operations := make([]operation, len(clients))
	together(len(clients), func(i int) { operations[i] = prepare(clients[i]) })
	latencies := make([]time.Duration, r.total)
	noise()
	r.settle()

	before, began := cpu.Times(r.pids()), time.Now()
	together(len(clients), func(i int) {
		for number := i; number < r.total; number += len(clients) {
			clients[i].untimed = 0
			sent := time.Now()
			operations[i](number)
			latencies[number] = time.Since(sent) - clients[i].untimed
		}
	})
	elapsed := time.Since(began)
	r.settle()
	use := must(cpu.Between(before, cpu.Times(r.pids())))

	for _, c := range clients {
		if c.toolCPU > 0 {
			use[filepath.Base(r.Ctl)] += c.toolCPU
		}
	}
	slices.Sort(latencies)
	r.result = Result{Operations: r.total, CPU: use, Median: latencies[r.total/2], Elapsed: elapsed}
	r.requireCalls(clients[0])
}

// requireCalls keeps the table of cases honest about what it covers.
func (r *run) requireCalls(c *client) {
	for _, rpc := range strings.Fields(r.spec.rpcs) {
		found := false
		for method := range c.called {
			found = found || strings.HasSuffix(method, "."+rpc)
		}
		if !found {
			check(fmt.Errorf("the case never called %s", rpc))
		}
	}
}

// eventually repeats a step of the preparation until the cluster accepts it.
func (r *run) eventually(step func()) {
	check(harness.Poll(func(context.Context) error { return catch(step) }))
}

// inParallel does a step of the preparation for each number below count, at the leader.
func (r *run) inParallel(count int, step func(c *client, n int)) {
	const workers = 16
	together(workers, func(worker int) {
		c := newClient(r.admin.ctx, r.admin.conn)
		for n := worker; n < count; n += workers {
			step(c, n)
		}
	})
}
