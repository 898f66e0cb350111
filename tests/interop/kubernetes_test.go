package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"bulkhead/tests/interop/harness"
)

const kubeconfig = `{"apiVersion": "v1", "kind": "Config", "current-context": "test",
	"clusters": [{"name": "test", "cluster": {"server": %q, "certificate-authority": %q}}],
	"users": [{"name": "test", "user": {"token": %q}}],
	"contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "shop"}}]}`

const widgetDefinition = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
	"metadata": {"name": "widgets.shop.example"},
	"spec": {"group": "shop.example", "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
		"versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

// kubernetes is a running kube-apiserver.
type kubernetes struct {
	t   *testing.T
	dir string
}

func startKubernetes(t *testing.T, endpoints []string, flags ...string) *kubernetes {
	k := &kubernetes{t: t, dir: harness.TempDir(t)}
	tool(t, "kube-apiserver")
	server := harness.StartAPIServer(t, endpoints, flags...)
	config := fmt.Appendf(nil, kubeconfig, server.URL, server.CertFile, server.Token)
	require.NoError(t, os.WriteFile(filepath.Join(k.dir, "config"), config, 0o600))
	return k
}

func (k *kubernetes) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, tool(k.t, "kubectl"),
		append([]string{"--kubeconfig=" + filepath.Join(k.dir, "config"), "--cache-dir=" + filepath.Join(k.dir, "cache")}, args...)...)
	cmd.Env = harness.Environ()
	return cmd
}

func (k *kubernetes) try(input string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(k.t.Context(), harness.Patience)
	defer cancel()
	cmd := k.command(ctx, args...)
	var complaint bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s", strings.Join(args, " "), err, &complaint)
	}
	return string(output), err
}

func (k *kubernetes) run(input string, args ...string) string {
	k.t.Helper()
	return must(k.try(input, args...))(k.t)
}

func (k *kubernetes) eventually(input string, args ...string) {
	k.t.Helper()
	harness.Eventually(k.t, "kubectl", func(context.Context) error { return errorOf(k.try(input, args...)) })
}

// watch logs a line such as "ADDED name label" for each object and each change.
func (k *kubernetes) watch(resource string) *harness.Process {
	return harness.Spawn(k.t, "watch of "+resource, k.command(context.Background(), "get", resource, "--watch", "--output-watch-events",
		`--output=jsonpath={.type} {.object.metadata.name} {.object.metadata.labels.step}{"\n"}`))
}

func manifest(apiVersion, kind, name, step string) string {
	return fmt.Sprintf(`{"apiVersion": %q, "kind": %q, "metadata": {"name": %q, "labels": {"step": %q}}}`, apiVersion, kind, name, step)
}

func TestKubernetes(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, "--watch-progress-notify-interval=5s")
	k := startKubernetes(t, c.ClientURLs())
	k.run("", "create", "namespace", "shop")
	k.run(widgetDefinition, "create", "--validate=false", "-f-")
	k.run("", "wait", "--for=condition=Established", "--timeout=60s", "crd/widgets.shop.example")

	kinds := []struct{ resource, apiVersion, kind string }{
		{"configmaps", "v1", "ConfigMap"}, {"widgets", "shop.example/v1", "Widget"}, {"secrets", "v1", "Secret"},
	}
	const objects = 25
	for _, kind := range kinds {
		var input string
		for i := range objects {
			input += manifest(kind.apiVersion, kind.kind, fmt.Sprintf("item-%02d", i), "created")
		}
		k.eventually("", "get", kind.resource) // Discovery lags behind a new definition.
		k.run(input, "create", "--validate=false", "-f-")
		require.ErrorContains(t, errorOf(k.try(manifest(kind.apiVersion, kind.kind, "item-00", "again"), "create", "--validate=false", "-f-")), "AlreadyExists")
		require.Len(t, strings.Fields(k.run("", "get", kind.resource, "--chunk-size=7", "--output=name")), objects)
	}
	checkPageExpires(t, k, c.Client(), objects)

	// The watch of secrets resumes from its last event, so that comes just before the kill and is not yet compacted.
	var watches []*harness.Process
	for _, kind := range kinds {
		watch := k.watch(kind.resource)
		watch.WaitForLog("ADDED item-24 created")
		k.run("", "patch", kind.resource, "item-01", "--type=merge", `--patch={"metadata": {"labels": {"step": "patched"}}}`)
		watch.WaitForLog("MODIFIED item-01 patched")
		watches = append(watches, watch)
	}
	c.Leader().Kill()
	for i, kind := range kinds {
		k.eventually("", "label", kind.resource, "item-02", "step=survived", "--overwrite")
		k.eventually("", "delete", kind.resource, "item-03", "--ignore-not-found", "--wait=false")
		watches[i].WaitForLog("DELETED item-03 created")
		require.Equal(t, 1, strings.Count(watches[i].Log(), "MODIFIED item-02 survived"), "the watch carried on without gap or repeat")
		require.Len(t, strings.Fields(k.run("", "get", kind.resource, "--output=name")), objects-1)
	}
	k.eventually("", "get", "--raw=/readyz")
}

// checkPageExpires waits for kube-apiserver's own compaction to pass the revision of a list's first page.
func checkPageExpires(t *testing.T, k *kubernetes, client *clientv3.Client, objects int) {
	const list = "--raw=/api/v1/namespaces/shop/secrets?limit=10"
	var page struct {
		Metadata struct {
			ResourceVersion    int64 `json:",string"`
			Continue           string
			RemainingItemCount int
		}
	}
	require.NoError(t, json.Unmarshal([]byte(k.run("", "get", list)), &page))
	require.Equal(t, objects-10, page.Metadata.RemainingItemCount)
	harness.Eventually(t, "a compaction", func(ctx context.Context) error {
		return expect(rpctypes.ErrCompacted, errorOf(client.Get(ctx, "k", clientv3.WithRev(page.Metadata.ResourceVersion))))
	})
	require.ErrorContains(t, errorOf(k.try("", "get", list+"&continue="+url.QueryEscape(page.Metadata.Continue))), "Expired")
}
