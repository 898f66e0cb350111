package workload

// The requests to a kube-apiserver, and the checks of its answers.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"bulkhead/tests/interop/harness"
)

const (
	objectNamespace = "bench"
	objectBytes     = 1500 // Before base64.
	objectWriters   = 16
	objectsInPage   = 500
)

// An object is a secret, a config map or a namespace.
type object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Metadata   struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Data map[string]string `json:"data,omitempty"`
}

// exchange sends a request, which may be nil, and decodes the answer.
func exchange(ctx context.Context, server *harness.APIServer, method, path string, request *object, answer any) error {
	var encoded bytes.Buffer
	if request != nil {
		if err := json.NewEncoder(&encoded).Encode(request); err != nil {
			return err
		}
	}
	body, err := server.Request(ctx, method, path, &encoded)
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(body) // To its end, so that the connection is used again.
	if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func createNamespace(ctx context.Context, server *harness.APIServer) error {
	namespace := object{APIVersion: "v1", Kind: "Namespace"}
	namespace.Metadata.Name = objectNamespace
	return exchange(ctx, server, http.MethodPost, "/api/v1/namespaces", &namespace, &namespace)
}

// A collection is the objects of one resource. They are written in passes: the first creates them all, and each
// later pass updates them all.
type collection struct {
	server         *harness.APIServer
	resource, kind string
	seed           uint64
	passes         int
	versions       []string // Each object's resourceVersion, as its last write returned it.
	events         *json.Decoder
	pagesListed    int
}

func newCollection(server *harness.APIServer, resource, kind string, count int) *collection {
	return &collection{server: server, resource: resource, kind: kind, seed: rand.Uint64(), versions: make([]string, count)}
}

func (c *collection) path() string { return "/api/v1/namespaces/" + objectNamespace + "/" + c.resource }

const objectNameFormat = "object-%08d"

// data is the random content of an object in the current pass.
func (c *collection) data(index int) string {
	random := rand.NewPCG(c.seed+uint64(c.passes), uint64(index))
	var content []byte
	for len(content) < objectBytes {
		content = binary.LittleEndian.AppendUint64(content, random.Uint64())
	}
	return base64.StdEncoding.EncodeToString(content[:objectBytes])
}

// identify returns an object's index, and requires the content of the current pass.
func (c *collection) identify(o object) (index int, err error) {
	_, err = fmt.Sscanf(o.Metadata.Name, objectNameFormat, &index)
	if err != nil || index >= len(c.versions) || o.Data["content"] != c.data(index) {
		return 0, fmt.Errorf("wrong answer: %s %q is not as it was written", c.kind, o.Metadata.Name)
	}
	return index, nil
}

// A page is part of a list.
type page struct {
	Metadata struct {
		ResourceVersion, Continue string
		RemainingItemCount        int
	}
	Items []object
}

// startWatch watches from the present, as an informer does after its list. The watch ends with the context.
func (c *collection) startWatch(ctx context.Context) error {
	var empty page
	if err := exchange(ctx, c.server, http.MethodGet, c.path(), nil, &empty); err != nil {
		return err
	}
	body, err := c.server.Request(ctx, http.MethodGet, c.path()+"?watch=true&resourceVersion="+empty.Metadata.ResourceVersion, nil)
	c.events = json.NewDecoder(body)
	return err
}

// writeAll makes the next pass, and returns once the watch has reported each of its writes.
func (c *collection) writeAll(ctx context.Context) error {
	c.passes++
	var watched []string
	watchEnded := make(chan error, 1)
	go func() {
		var err error
		watched, err = c.readEvents()
		watchEnded <- err
	}()
	var writers sync.WaitGroup
	var taken atomic.Int64
	failures := make([]error, objectWriters)
	for w := range objectWriters {
		writers.Go(func() {
			for i := int(taken.Add(1)) - 1; i < len(c.versions) && failures[w] == nil; i = int(taken.Add(1)) - 1 {
				failures[w] = c.write(ctx, i)
			}
		})
	}
	writers.Wait()
	if err := cmp.Or(failures...); err != nil {
		return err
	}
	if err := <-watchEnded; err != nil {
		return fmt.Errorf("watching %s: %w", c.resource, err)
	}
	for i, version := range c.versions {
		if watched[i] != version {
			return fmt.Errorf("wrong answer: %s %d was written at version %s, and its event has %q", c.kind, i, version, watched[i])
		}
	}
	return nil
}

// write creates an object, or updates it on condition that it still has its last version.
func (c *collection) write(ctx context.Context, index int) error {
	request := object{APIVersion: "v1", Kind: c.kind, Data: map[string]string{"content": c.data(index)}}
	request.Metadata.Name, request.Metadata.ResourceVersion = fmt.Sprintf(objectNameFormat, index), c.versions[index]
	method, path := http.MethodPost, c.path()
	if c.passes > 1 {
		method, path = http.MethodPut, path+"/"+request.Metadata.Name
	}
	var answer object
	err := exchange(ctx, c.server, method, path, &request, &answer)
	c.versions[index] = answer.Metadata.ResourceVersion
	return err
}

// readEvents reads as many events as a pass causes, and returns the version that each object has in them.
func (c *collection) readEvents() (versions []string, err error) {
	versions = make([]string, len(c.versions))
	wantedType, previous := "ADDED", ""
	if c.passes > 1 {
		wantedType = "MODIFIED"
	}
	for range versions {
		var event struct {
			Type   string
			Object object
		}
		if err := c.events.Decode(&event); err != nil {
			return nil, err
		}
		version := event.Object.Metadata.ResourceVersion // A decimal revision.
		if event.Type != wantedType || cmp.Or(len(version)-len(previous), cmp.Compare(version, previous)) <= 0 {
			return nil, fmt.Errorf("wrong answer: an event %s at version %q follows version %q", event.Type, version, previous)
		}
		index, err := c.identify(event.Object)
		if err != nil {
			return nil, err
		}
		versions[index], previous = version, version
	}
	return versions, nil
}

// checkList reads a consistent list in pages, and requires every object, in order, as it was last written.
func (c *collection) checkList(ctx context.Context) error {
	for next, token := 0, ""; next < len(c.versions); {
		var p page
		path := fmt.Sprintf("%s?limit=%d&continue=%s", c.path(), objectsInPage, url.QueryEscape(token))
		if err := exchange(ctx, c.server, http.MethodGet, path, nil, &p); err != nil {
			return err
		}
		c.pagesListed++
		left := len(c.versions) - next
		if len(p.Items) != min(left, objectsInPage) || p.Metadata.RemainingItemCount != left-len(p.Items) {
			return fmt.Errorf("wrong answer: with %d %s left, a page has %d and counts %d more",
				left, c.resource, len(p.Items), p.Metadata.RemainingItemCount)
		}
		for _, item := range p.Items {
			index, err := c.identify(item)
			if err != nil {
				return err
			}
			if index != next || item.Metadata.ResourceVersion != c.versions[index] {
				return fmt.Errorf("wrong answer: item %d of the list of %s is misplaced or has the wrong version", next, c.resource)
			}
			next++
		}
		token = p.Metadata.Continue
	}
	return nil
}
