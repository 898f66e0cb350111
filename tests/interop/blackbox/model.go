package blackbox

import (
	"fmt"
	"slices"
	"strings"

	"github.com/anishathalye/porcupine"
)

// store is the keys at one revision, in order.
type store []KeyValue

func (s store) where(keep func(KeyValue) bool) (found []KeyValue) {
	for _, kv := range s {
		if keep(kv) {
			found = append(found, kv)
		}
	}
	return found
}

func (s store) withPrefix(prefix string) []KeyValue {
	return s.where(func(kv KeyValue) bool { return strings.HasPrefix(kv.Key, prefix) })
}

func (s store) search(key string) (int, bool) {
	return slices.BinarySearchFunc(s, key, func(kv KeyValue, key string) int { return strings.Compare(kv.Key, key) })
}

func (s store) get(key string) KeyValue {
	if i, found := s.search(key); found {
		return s[i]
	}
	return KeyValue{}
}

func (s store) after(events []Event) store {
	s = slices.Clone(s)
	for _, event := range events {
		i, found := s.search(event.Key)
		if found {
			s = slices.Delete(s, i, i+1)
		}
		if !event.deletes() {
			s = slices.Insert(s, i, event.KeyValue)
		}
	}
	return s
}

// timeline is the log, and the store that it implies at each revision.
type timeline struct {
	log    [][]Event
	stores []store
}

func newTimeline(log [][]Event) (*timeline, error) {
	t := &timeline{log: log, stores: []store{nil}}
	for _, events := range log {
		last := t.last()
		if len(events) == 0 || slices.ContainsFunc(events, func(e Event) bool { return e.Modified != last+1 }) {
			return nil, fmt.Errorf("a watch of every key followed revision %d with %+v", last, events)
		}
		t.stores = append(t.stores, t.storeAt(last).after(events))
	}
	return t, nil
}

func (t *timeline) last() int64                     { return firstRevision + int64(len(t.stores)) - 1 }
func (t *timeline) has(revision int64) bool         { return firstRevision <= revision && revision <= t.last() }
func (t *timeline) storeAt(revision int64) store    { return t.stores[revision-firstRevision] }
func (t *timeline) eventsAt(revision int64) []Event { return t.log[revision-firstRevision-1] }

// execute is the specification: what a request answers and changes when the store is at this revision.
func (t *timeline) execute(revision int64, r Request) (response Response, changes []KeyValue) {
	now := t.storeAt(revision)
	put := func(key string) {
		kv := KeyValue{Key: key, Value: r.Value, Created: revision + 1, Modified: revision + 1, Version: 1, Lease: r.Lease}
		if old := now.get(key); old.Version != 0 {
			kv.Created, kv.Version = old.Created, old.Version+1
			response.Found = append(response.Found, old)
		}
		changes = append(changes, kv)
	}
	remove := func(doomed []KeyValue) {
		for _, old := range doomed {
			changes = append(changes, KeyValue{Key: old.Key, Modified: revision + 1})
		}
		response.Found = append(response.Found, doomed...)
	}
	switch r.Kind {
	case Get, GetLocal:
		if r.Revision != 0 {
			now = t.storeAt(r.Revision)
		}
		response.Found = now.withPrefix(r.Key)
	case Put:
		put(r.Key)
	case Delete:
		remove(now.withPrefix(r.Key))
	case Swap:
		if response.Swapped = now.get(r.Key).Modified == r.Revision; response.Swapped {
			put(r.Key)
		} else {
			response.Found = now.withPrefix(r.Key)
		}
	case PutPair:
		put(r.Key)
		put(r.Other)
	case Clear:
		remove(now.withPrefix(r.Other))
		put(r.Key)
	case EndLease:
		remove(now.where(func(kv KeyValue) bool { return kv.Lease == r.Lease }))
	}
	response.Revision = revision
	if len(changes) > 0 {
		response.Revision++
	}
	return response, changes
}

// step says whether a request made at this revision gets this response, and changes what the log says it did.
func (t *timeline) step(revision int64, request Request, got Response) bool {
	if !t.has(revision) || !t.has(got.Revision) || (request.reads() && request.Revision > revision) {
		return false
	}
	want, changes := t.execute(revision, request)
	if got.Revision != want.Revision {
		return false
	}
	if got.Inferred {
		return len(changes) > 0 && t.logged(changes)
	}
	return got.Swapped == want.Swapped && slices.Equal(got.Found, want.Found) && (len(changes) == 0 || t.logged(changes))
}

func (t *timeline) logged(changes []KeyValue) bool {
	return slices.EqualFunc(changes, t.eventsAt(changes[0].Modified), func(kv KeyValue, e Event) bool { return kv == e.KeyValue })
}

// model has the revision as its whole state. That is enough, since step holds each write to the log.
func (t *timeline) model() porcupine.Model {
	return porcupine.Model{
		Init: func() any { return int64(firstRevision) },
		Step: func(state, input, output any) (bool, any) {
			response := output.(Response)
			return t.step(state.(int64), input.(Request), response), response.Revision
		},
		DescribeOperation: func(input, output any) string { return fmt.Sprintf("%v: %+v", input, output) },
		DescribeState:     func(state any) string { return fmt.Sprint("revision ", state) },
	}
}
