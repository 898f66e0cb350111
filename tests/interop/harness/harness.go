// Package harness runs real servers on loopback for a test or a benchmark, and removes them afterwards. It relies only on
// what etcd and Bulkhead have in common, so any test can be checked by putting etcd in Bulkhead's place.
package harness

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// Patience bounds every wait for a condition. It is generous so that a loaded machine does not fail a test.
const Patience = 60 * time.Second

const (
	testBudget   = 4 * time.Minute
	pollInterval = 20 * time.Millisecond
)

// ServerBinary is the server under test: $BULKHEAD_BIN, or the one in the build tree. The variable may also
// name the directory that holds bulkhead, as it does for the other scripts.
func ServerBinary() string {
	path := binary("BULKHEAD_BIN", "bin")
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return filepath.Join(path, "bulkhead")
	}
	return path
}

// ReferenceBinary is the etcd to compare with: $ETCD_BIN, or the one in the build tree.
func ReferenceBinary() string { return binary("ETCD_BIN", "interop/etcd") }

// EtcdTool is etcd's own "etcdctl" or "etcdutl", from the build tree.
func EtcdTool(name string) string { return FromRoot(filepath.Join("build", "interop", name)) }

// ReleasedBinary is the server of release 0.1.0, from the build tree.
func ReleasedBinary() string { return EtcdTool("release-0.1.0/bulkhead") }

// CtlBinary is the bulkheadctl beside the server under test.
func CtlBinary() string { return filepath.Join(filepath.Dir(ServerBinary()), "bulkheadctl") }

// binary takes relative paths from the repository's root, where people run the scripts.
func binary(variable, inBuildTree string) string {
	path := os.Getenv(variable)
	if path == "" {
		path = filepath.Join("build", inBuildTree)
	}
	return FromRoot(path)
}

// FromRoot resolves a path against the repository's root. Tests run in the module's directory.
func FromRoot(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	dir, _ := os.Getwd()
	return filepath.Join(dir, "..", "..", path)
}

// Context ends with the test, or sooner if the test hangs.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testBudget)
	t.Cleanup(cancel)
	return ctx
}

// Poll calls try until it succeeds or Patience runs out, and returns its last error. Each call has a deadline.
func Poll(try func(ctx context.Context) error) error { return PollFor(Patience, try) }

// PollFor is Poll for a condition that may take longer than Patience.
func PollFor(limit time.Duration, try func(ctx context.Context) error) error {
	deadline := time.Now().Add(limit)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		err := try(ctx)
		cancel()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pollInterval)
	}
}

// Eventually is Poll that fails the test.
func Eventually(t testing.TB, what string, try func(ctx context.Context) error) {
	t.Helper()
	if err := Poll(try); err != nil {
		t.Fatalf("gave up waiting for %s: %v", what, err)
	}
}

// Seed returns $BULKHEAD_SEED or a fresh seed, and logs it.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed := uint64(rand.Uint32())
	if text := os.Getenv("BULKHEAD_SEED"); text != "" {
		var err error
		if seed, err = strconv.ParseUint(text, 10, 64); err != nil {
			t.Fatalf("BULKHEAD_SEED: %v", err)
		}
	}
	t.Logf("BULKHEAD_SEED=%d", seed)
	return seed
}

// TempParent is where TempDir makes its folders, and so where members keep their data. Empty means the system's
// temporary folder. Set it before anything starts.
var TempParent string

// TempDir is removed after the test. Unlike t.TempDir, its path is short enough to hold Unix sockets.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(TempParent, "interop")
	if err != nil {
		t.Fatal(err)
	}
	AtExit(t, func() { os.RemoveAll(dir) })
	return dir
}
