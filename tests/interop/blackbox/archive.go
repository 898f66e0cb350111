package blackbox

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"bulkhead/tests/interop/harness"
)

// Of the samples that are restored, at least so many must be of the last entry of their revision.
const exactSamplesMin = 3

// archive runs `bulkheadctl archive` through a round, and then requires that it restores what members held.
// Its methods do nothing if it is nil.
type archive struct {
	r         *round
	dir       string
	process   *harness.Process
	endpoints string
	samples   []string // Snapshots that members gave.
}

func startArchive(r *round) *archive {
	a := &archive{r: r, dir: harness.TempDir(r.t)}
	a.restart()
	a.process.WaitForLog("saved a base")
	return a
}

func (a *archive) command(words ...string) *exec.Cmd {
	cmd := exec.Command(harness.CtlBinary(), words...)
	cmd.Env = harness.Environ()
	return cmd
}

func (a *archive) run(words ...string) []byte {
	var complaint strings.Builder
	cmd := a.command(words...)
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if err != nil {
		a.r.t.Fatalf("bulkheadctl %q: %v: %s%s", words, err, &complaint, output)
	}
	return output
}

func (a *archive) seatedEndpoints() string {
	var urls []string
	for _, m := range a.r.seated {
		urls = append(urls, m.ClientURL)
	}
	return strings.Join(urls, ",")
}

func (a *archive) restart() {
	if a.process != nil {
		if !a.process.Running() {
			a.r.t.Fatalf("the archiver ended by itself:\n%s", a.process.LogTail())
		}
		a.process.Kill()
	}
	a.endpoints = a.seatedEndpoints()
	a.process = harness.Spawn(a.r.t, "archiver", a.command("archive", filepath.Join(a.dir, "archive"), "--endpoints", a.endpoints,
		"--base-every=20s", "--close-every=3s"))
	a.r.runs[fmt.Sprint("archiver.", len(a.r.runs))] = a.process
}

func (a *archive) perhapsKill(random *rand.Rand) {
	if kills := random.IntN(2) == 0; a != nil && (kills || a.endpoints != a.seatedEndpoints()) {
		a.r.note("and kill the archiver")
		a.restart()
	}
}

// sample adds a user, so that users differ between samples, and saves a member's snapshot.
func (a *archive) sample(random *rand.Rand) {
	if a == nil {
		return
	}
	m := pick(random, a.r.seated)
	file := filepath.Join(a.dir, fmt.Sprint("sample-", len(a.samples)))
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	m.Client().UserAddWithOptions(ctx, filepath.Base(file), "", &clientv3.UserAddOptions{NoPassword: true})
	harness.Eventually(a.r.t, "a snapshot of "+m.Name, func(context.Context) error {
		return a.command("snapshot", "save", file, "--endpoints", m.ClientURL).Run()
	})
	a.samples = append(a.samples, file)
}

type buckets map[string]map[string]string

func (a *archive) read(file string) buckets {
	content := buckets{}
	db, err := bolt.Open(file, 0, &bolt.Options{ReadOnly: true})
	if err != nil {
		a.r.t.Fatal(err)
	}
	defer db.Close()
	db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			content[string(name)] = map[string]string{}
			return bucket.ForEach(func(key, value []byte) error {
				content[string(name)][string(key)] = string(value)
				return nil
			})
		})
	})
	return content
}

// liveKeys gives each key's newest row. A row's name begins with its revision, and a deletion's is longer.
func (b buckets) liveKeys() map[string]string {
	const putNameSize = 17
	newest := map[string]string{}
	for name, row := range b["key"] {
		var kv mvccpb.KeyValue
		proto.Unmarshal([]byte(row), &kv)
		newest[string(kv.Key)] = max(newest[string(kv.Key)], name)
	}
	maps.DeleteFunc(newest, func(_, name string) bool { return len(name) > putNameSize })
	for key, name := range newest {
		newest[key] = b["key"][name]
	}
	return newest
}

func (a *archive) check() {
	if a == nil {
		return
	}
	dir := filepath.Join(a.dir, "archive")
	last := a.r.seated[0].Status().Header.Revision
	harness.Eventually(a.r.t, "the archive to reach the end with no gap", func(context.Context) error {
		var status struct {
			Spans []struct {
				Last int64 `json:"last_revision"`
			}
		}
		output := a.run("archive", "status", dir, "-wjson")
		if json.Unmarshal(output, &status); len(status.Spans) != 1 || status.Spans[0].Last < last {
			return fmt.Errorf("it should end at %d: %s", last, output)
		}
		return nil
	})
	a.process.Terminate()
	exact := 0
	for _, sample := range a.samples {
		var status struct{ Revision int64 }
		json.Unmarshal(a.run("snapshot", "status", sample, "-wjson"), &status)
		a.run("snapshot", "save", sample+".restored", "--archive", dir, fmt.Sprint("--to-revision=", status.Revision))
		want, got := a.read(sample), a.read(sample+".restored")
		// Entries that make no revision may have followed the sample. Otherwise every row is equal, and so is every hash.
		isExact := want["meta"]["consistent_index"] == got["meta"]["consistent_index"]
		if isExact {
			exact++
		}
		if !reflect.DeepEqual(want.liveKeys(), got.liveKeys()) || (isExact && !reflect.DeepEqual(want, got)) {
			a.r.t.Errorf("the archive's revision %d differs from the cluster's", status.Revision)
		}
	}
	if a.r.t.Logf("restored %d revisions, %d of them at the very entry", len(a.samples), exact); exact < exactSamplesMin {
		a.r.t.Errorf("too few samples could be compared whole")
	}
}
