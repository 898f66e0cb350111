// Package blackbox drives a cluster of real processes through faults, records all that its clients see,
// and checks that record. It knows nothing of the server but its API and the names of its processes.
package blackbox

import (
	"fmt"
	"strings"
	"time"
)

// firstRevision is that of an empty store.
const firstRevision = 1

// History is what the clients saw in one round. Times count from its start.
type History struct {
	Operations []Operation
	Log        [][]Event // Every revision after firstRevision, in order, as a watch delivered it.
	Watches    []Watch
	Leases     []Lease
	Compacted  int64 // The highest revision at which a compaction was asked for.

	Depositions []time.Duration // When an etcd member stopped leading.
}

// KeyValue is one version of a key. The zero value stands for no key.
type KeyValue struct {
	Key, Value                 string
	Created, Modified, Version int64
	Lease                      int64 `json:",omitempty"`
}

// Event is a change to a key. A deletion has only Key and Modified.
type Event struct {
	KeyValue
	Previous KeyValue `json:",omitzero"`
}

func (e Event) deletes() bool { return e.Version == 0 }

// Kind is the sort of a Request.
type Kind string

// Every write but Delete and EndLease stores a Value that no other request has.
const (
	Get      Kind = "get"       // Reads the keys that begin with Key, at Revision unless that is 0.
	GetLocal Kind = "get-local" // The same, but serializable.
	Put      Kind = "put"       // Sets Key.
	Delete   Kind = "delete"    // Deletes Key.
	Swap     Kind = "swap"      // Sets Key if it was last modified at Revision, and otherwise reads it.
	PutPair  Kind = "put-pair"  // Sets Key and Other in one transaction, with Lease unless that is 0.
	Clear    Kind = "clear"     // Deletes the keys that begin with Other and sets Key, in one transaction.
	EndLease Kind = "end-lease" // Deletes the keys of Lease. The checker infers these from the log.
)

// Request is what a client asked for. No key is a prefix of another.
type Request struct {
	Kind     Kind
	Key      string `json:",omitempty"`
	Other    string `json:",omitempty"`
	Value    string `json:",omitempty"`
	Revision int64  `json:",omitempty"`
	Lease    int64  `json:",omitempty"`
}

func (r Request) reads() bool { return r.Kind == Get || r.Kind == GetLocal }

func (r Request) String() string {
	text := strings.Join(strings.Fields(fmt.Sprint(r.Kind, " ", r.Key, " ", r.Other, " ", r.Value)), " ")
	if r.Revision != 0 || r.Kind == Swap {
		text += fmt.Sprint(" @", r.Revision)
	}
	if r.Lease != 0 {
		text += fmt.Sprint(" lease ", r.Lease)
	}
	return text
}

// Response is the answer to a Request.
type Response struct {
	Revision int64
	Swapped  bool       `json:",omitempty"`
	Found    []KeyValue `json:",omitempty"` // What was read, or what a write replaced.
	Inferred bool       `json:",omitempty"` // No answer came, and Revision is from the log.
}

// Operation is a Request and what came of it.
type Operation struct {
	Client       int
	Member       string
	Life         int64 // Which run of the member answered, counting from 1; 0 if that is not known.
	Call, Return time.Duration
	Request      Request
	Response     Response `json:",omitzero"`
	Error        string   `json:",omitempty"` // If set, a write may take effect at any time, or never.
}

func (o Operation) String() string {
	return fmt.Sprintf("%v at %s, from %v to %v, answered %+v", o.Request, o.Member, o.Call, o.Return, o.Response)
}

// Watch is one watch, with previous values, of the keys that begin with Prefix.
type Watch struct {
	Member    string
	Prefix    string
	Start     int64
	Batches   []Batch
	Compacted int64 `json:",omitempty"` // Set if the server ended it because this revision was compacted.
}

// Batch is one response to a watch: events, or else a promise of progress.
type Batch struct {
	Time     time.Duration
	Events   []Event `json:",omitempty"`
	Progress int64   `json:",omitempty"`
}

// Lease is what the holder of a lease was promised.
type Lease struct {
	ID      int64
	Until   time.Duration // When the last answered grant or renewal was sent, plus its time to live.
	Revoked time.Duration `json:",omitempty"` // When a revocation was sent, if one was.
}
