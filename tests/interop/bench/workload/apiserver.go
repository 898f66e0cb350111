package workload

// A real kube-apiserver, on three members with mutual TLS.

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

const (
	apiServerObjects = 20_000
	apiServerLists   = 3
)

func apiServer(t *trial) {
	ca := harness.NewCA(t, harness.Cert{CN: "ca", RSA: true})
	t.prepareCluster(harness.Config{Size: 3, CA: ca}).Start()
	client := ca.Issue(harness.Cert{CN: "client", RSA: true})
	server := harness.StartAPIServer(t, t.cluster.ClientURLs(),
		"--etcd-cafile="+ca.CertFile, "--etcd-certfile="+client.CertFile, "--etcd-keyfile="+client.KeyFile)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
	defer cancel()
	t.check(createNamespace(ctx, server))
	count := t.scaled(apiServerObjects / 2)
	stored, cached := newCollection(server, "secrets", "Secret", count), newCollection(server, "configmaps", "ConfigMap", count)
	for _, c := range []*collection{stored, cached} {
		t.check(c.startWatch(ctx))
	}

	phase := func(name string, step func(*collection) error, collections ...*collection) {
		began := time.Now()
		for _, c := range collections {
			t.check(step(c))
		}
		t.record("time to "+name, "s", report.NoTarget, time.Since(began).Seconds())
	}
	write := func(c *collection) error { return c.writeAll(ctx) }
	list := func(c *collection) (err error) {
		for i := 0; i < apiServerLists && err == nil; i++ {
			err = c.checkList(ctx)
		}
		return err
	}
	before := t.storeRequests(server)
	cpu := t.measureCPU(func() {
		phase("create", write, stored, cached)
		phase("update", write, stored, cached)
		phase("list from the store", list, stored)
		phase("list from the watch cache", list, cached)
	})
	after := t.storeRequests(server)
	t.record("the store's CPU", "s", "0.45", cpu.total.Seconds())
	t.note("%v", cpu)

	made := func(operation string, collections ...*collection) (sum requestTimes) {
		for _, c := range collections {
			kind := requestKind{operation, c.resource}
			sum.count += after[kind].count - before[kind].count
			sum.seconds += after[kind].seconds - before[kind].seconds
		}
		return sum
	}
	if pages := made("list", stored).count; pages < stored.pagesListed {
		t.Fatalf("only %d of %d pages of secrets came from the store", pages, stored.pagesListed)
	}
	if pages := made("list", cached).count; pages >= cached.pagesListed {
		t.Fatalf("the watch cache served no page of config maps: the store served %d", pages)
	}
	for _, operation := range []string{"create", "get", "update", "list"} {
		times := made(operation, stored, cached)
		t.record("the API server's "+operation+", mean", "ms", "0.7", 1000*times.seconds/float64(times.count))
	}
	t.record("a member's memory", "MB", report.NoTarget, t.memoryMB())
}

type requestKind struct{ operation, resource string }

type requestTimes struct {
	count   int
	seconds float64
}

// storeRequests is the API server's own account of its requests to the store so far.
func (t *trial) storeRequests(server *harness.APIServer) map[requestKind]requestTimes {
	body, err := server.Request(t.Context(), http.MethodGet, "/metrics", nil)
	t.check(err)
	defer body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(body)
	t.check(err)
	requests := map[requestKind]requestTimes{}
	for _, series := range families["etcd_request_duration_seconds"].GetMetric() {
		labels := map[string]string{}
		for _, label := range series.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		histogram := series.GetHistogram()
		requests[requestKind{labels["operation"], labels["resource"]}] =
			requestTimes{int(histogram.GetSampleCount()), histogram.GetSampleSum()}
	}
	return requests
}
