// Package interop tests Bulkhead with etcd's own clients, with programs built on etcd, and beside etcd itself.
// Run it with scripts/interop.
package interop

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"bulkhead/tests/interop/harness"
)

const (
	compactedText = "etcdserver: mvcc: required revision has been compacted"
	futureText    = "etcdserver: mvcc: required revision is a future revision"
	noSpaceText   = "etcdserver: mvcc: database space exceeded"
	noLeaderText  = "etcdserver: no leader"
	longTTL       = 600 // Seconds: longer than any test.
)

var long = flag.Bool("long", false, "give the Conversion and Heavy tests more data and more rounds")

// sized chooses by -long.
func sized(usual, whenLong int) int {
	if *long {
		return whenLong
	}
	return usual
}

// must unwraps the result of a call that has to succeed: must(call())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// errorOf drops the result of a call that has to fail.
func errorOf[T any](_ T, err error) error { return err }

// begin lets the test run alongside others, and returns its context.
func begin(t *testing.T) context.Context {
	t.Parallel()
	return harness.Context(t)
}

// requireStatus checks an error from a bare connection.
func requireStatus(t testing.TB, code codes.Code, message string, err error) {
	t.Helper()
	s := status.Convert(err)
	require.Equal(t, fmt.Sprintf("%v: %s", code, message), fmt.Sprintf("%v: %s", s.Code(), s.Message()))
}

func requireProto(t testing.TB, want, got proto.Message) {
	t.Helper()
	require.True(t, proto.Equal(want, got), "want {%v}\ngot  {%v}", want, got)
}

// expect is a condition for harness.Eventually.
func expect[T comparable](want, got T) error {
	if want != got {
		return fmt.Errorf("want %v, got %v", want, got)
	}
	return nil
}

// put returns the revision of the write.
func put(t testing.TB, kv clientv3.KV, key, value string, options ...clientv3.OpOption) int64 {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	return must(kv.Put(ctx, key, value, options...))(t).Header.Revision
}

// putEventually is for a cluster that is recovering. The write may be applied more than once.
func putEventually(t testing.TB, kv clientv3.KV, key, value string) (revision int64) {
	t.Helper()
	harness.Eventually(t, "a write to go through", func(ctx context.Context) error {
		response, err := kv.Put(ctx, key, value)
		if err == nil {
			revision = response.Header.Revision
		}
		return err
	})
	return revision
}

// putMany writes prefix0000, prefix0001 and so on, a hundred in each revision, and returns the keys.
func putMany(t testing.TB, kv clientv3.KV, prefix string, count int, value string, options ...clientv3.OpOption) (keys []string) {
	t.Helper()
	for len(keys) < count {
		var ops []clientv3.Op
		for len(ops) < 100 && len(keys) < count {
			keys = append(keys, fmt.Sprintf("%s%04d", prefix, len(keys)))
			ops = append(ops, clientv3.OpPut(keys[len(keys)-1], value, options...))
		}
		must(kv.Txn(harness.Context(t)).Then(ops...).Commit())(t)
	}
	return keys
}

// putEach makes a revision, and a log entry, for each key.
func putEach(t testing.TB, kv clientv3.KV, prefix string, count int, value string) {
	t.Helper()
	for i := range count {
		put(t, kv, fmt.Sprintf("%s%04d", prefix, i), value)
	}
}

func get(t testing.TB, kv clientv3.KV, key string, options ...clientv3.OpOption) *clientv3.GetResponse {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	return must(kv.Get(ctx, key, options...))(t)
}

func valueOf(t testing.TB, kv clientv3.KV, key string, options ...clientv3.OpOption) string {
	t.Helper()
	kvs := get(t, kv, key, options...).Kvs
	require.Len(t, kvs, 1, "key %q", key)
	return string(kvs[0].Value)
}

// waitForCount waits until a prefix holds so many keys.
func waitForCount(t testing.TB, kv clientv3.KV, prefix string, count int64) {
	t.Helper()
	harness.Eventually(t, "the keys under "+prefix, func(ctx context.Context) error {
		response, err := kv.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err != nil {
			return err
		}
		return expect(count, response.Count)
	})
}

func keysOf(kvs []*mvccpb.KeyValue) (keys []string) {
	for _, kv := range kvs {
		keys = append(keys, string(kv.Key))
	}
	return keys
}

// receive returns the next value on a channel, which must not be closed.
func receive[T any](t testing.TB, channel <-chan T) (value T) {
	t.Helper()
	select {
	case value, ok := <-channel:
		require.True(t, ok, "the channel was closed")
		return value
	case <-time.After(harness.Patience):
		t.Fatal("nothing arrived")
		return value
	}
}

type result[T any] struct {
	value T
	err   error
}

// inBackground starts a call that blocks.
func inBackground[T any](call func() (T, error)) <-chan result[T] {
	done := make(chan result[T], 1)
	go func() {
		value, err := call()
		done <- result[T]{value, err}
	}()
	return done
}

// await returns what a call in the background returned.
func await[T any](t testing.TB, done <-chan result[T]) (T, error) {
	t.Helper()
	r := receive(t, done)
	return r.value, r.err
}

var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: harness.Patience}

type httpReply struct {
	status int
	header http.Header
	body   string
}

// tryHTTP takes headers as name, value, name, value.
func tryHTTP(ctx context.Context, client *http.Client, verb, url, body string, headers ...string) (httpReply, error) {
	request, err := http.NewRequestWithContext(ctx, verb, url, strings.NewReader(body))
	if err != nil {
		return httpReply{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	response, err := client.Do(request)
	if err != nil {
		return httpReply{}, err
	}
	text, err := io.ReadAll(response.Body)
	return httpReply{response.StatusCode, response.Header, string(text)}, errors.Join(err, response.Body.Close())
}

func httpDo(t testing.TB, verb, url, body string, headers ...string) httpReply {
	t.Helper()
	return must(tryHTTP(t.Context(), httpClient, verb, url, body, headers...))(t)
}

func httpGet(t testing.TB, url string, headers ...string) httpReply {
	t.Helper()
	return httpDo(t, http.MethodGet, url, "", headers...)
}
