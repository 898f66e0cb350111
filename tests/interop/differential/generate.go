package differential

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/protobuf/proto"
)

const (
	jsonPercent  = 12
	strangerID   = 0xabc // No member's id.
	briefLeaseID = 99
	longTTL      = 3600 // Seconds; no lease expires during a round.
	maxTTL       = 9_000_000_000
)

var leaseIDs = []int64{1, 2, 3, 0xbeef, math.MaxInt64, -7}

type generator struct {
	*rand.Rand
	steps         []step
	keys          []string
	unusedAddress string // Reserved and closed, for peer URLs.
	// HashKV depends on whether a compaction has finished, so a round has either it or background compactions.
	backgroundCompaction bool
	// With auth on, whether etcd allows an inverted range depends on the shape of a tree.
	noInvertedRanges bool
	permissions      []*pb.AuthRoleRevokePermissionRequest // Those that may have been granted.
}

// generate returns the steps of a round: at least size, and the same ones first whatever the size.
func generate(seed uint64, size int, unusedAddress string) []step {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), unusedAddress: unusedAddress}
	g.keys = allKeys[:pick(g, 5, 14, len(allKeys), len(allKeys))]
	g.backgroundCompaction = g.percent(25)
	next, last := g.anything, func(add func()) { add() }
	if seed%authRoundEvery == 0 {
		g.setUpAuth()
		next, last = g.withAuth, func(add func()) { g.by("root", add) }
	}
	for len(g.steps) < size {
		next()
	}
	last(func() {
		g.add(settleWatches{})
		g.call(rangeMethod, &pb.RangeRequest{Key: []byte{0}, RangeEnd: []byte{0}})
		g.hashKV(0)
	})
	return g.steps
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }
func (g *generator) percent(p int) bool        { return g.IntN(100) < p }
func (g *generator) add(s step)                { g.steps = append(g.steps, s) }

func (g *generator) call(m *method, request proto.Message) {
	g.add(call{method: m, request: request, style: g.maybeJSON(m.routes...)})
}

func (g *generator) maybeJSON(routes ...string) *jsonStyle {
	if !g.percent(jsonPercent) {
		return nil
	}
	return g.jsonStyle(routes...)
}

func (g *generator) jsonStyle(routes ...string) *jsonStyle {
	return &jsonStyle{
		route:     pick(g, "/v3/", "/v3/", "/v3beta/") + pick(g, routes...),
		camelCase: g.percent(30), enumNumbers: g.percent(30), defaults: g.percent(20),
		bareNumbers: g.percent(30), unknownField: g.percent(20),
	}
}

type choice struct {
	weight int
	add    func()
}

func (g *generator) oneOf(choices ...choice) {
	total := 0
	for _, c := range choices {
		total += c.weight
	}
	n := g.IntN(total)
	for _, c := range choices {
		if n -= c.weight; n < 0 {
			c.add()
			return
		}
	}
}

func (g *generator) anything() {
	g.oneOf(choice{975, g.everyday}, choice{2, g.alarm}, choice{5, g.watchAnew}, choice{18, g.watchMore})
}

// everyday adds a step that may be played while an alarm is up.
func (g *generator) everyday() {
	g.oneOf(
		choice{240, func() { g.call(putMethod, g.put()) }},
		choice{240, func() { g.call(rangeMethod, g.rangeRequest()) }},
		choice{45, func() { g.call(deleteMethod, g.deleteRange()) }},
		choice{230, func() { g.call(txnMethod, g.txn(0)) }},
		choice{25, g.rangeStream},
		choice{6, g.compact},
		choice{90, g.lease},
		choice{30, g.lockOrElection},
		choice{20, func() { g.hashKV(g.revision()) }},
		choice{10, g.administer},
		choice{5, g.oddHTTP},
		choice{2, g.jsonWatch},
		choice{3, g.oversized},
	)
}

func (g *generator) compact() {
	revision := pick(g, head-g.Int64N(60), head-g.Int64N(10), head, compacted+g.Int64N(3), g.revision())
	g.call(compactMethod, &pb.CompactionRequest{Revision: revision, Physical: !g.backgroundCompaction || g.percent(30)})
}

func (g *generator) hashKV(revision int64) {
	if !g.backgroundCompaction {
		g.call(hashKVMethod, &pb.HashKVRequest{Revision: revision})
	}
}

func (g *generator) leaseID() int64 { return pick(g, leaseIDs...) }

func (g *generator) lease() {
	g.oneOf(
		choice{25, func() {
			ttl := pick(g, longTTL+g.Int64N(longTTL), longTTL, longTTL, maxTTL, maxTTL+1, math.MaxInt64)
			g.call(grantMethod, &pb.LeaseGrantRequest{ID: g.leaseID(), TTL: ttl})
		}},
		choice{10, func() { g.call(revokeMethod, &pb.LeaseRevokeRequest{ID: pick(g, g.leaseID(), g.leaseID(), 0)}) }},
		choice{25, func() {
			g.call(timeToLiveMethod, &pb.LeaseTimeToLiveRequest{ID: pick(g, g.leaseID(), g.leaseID(), 0), Keys: g.percent(70)})
		}},
		choice{10, func() { g.call(leasesMethod, &pb.LeaseLeasesRequest{}) }},
		choice{10, func() {
			k := keepAlive{style: g.maybeJSON("lease/keepalive")}
			for range 1 + g.IntN(3) {
				k.requests = append(k.requests, &pb.LeaseKeepAliveRequest{ID: pick(g, g.leaseID(), g.leaseID(), 0)})
			}
			g.add(k)
		}},
		choice{5, func() {
			g.add(briefLease{&pb.LeaseGrantRequest{ID: pick[int64](g, 0, briefLeaseID), TTL: pick[int64](g, -5, 0, 1, 2, 60)}})
		}},
	)
}

// lockOrElection gives each lease a name of its own, since a contended call would block the round.
func (g *generator) lockOrElection() {
	lease := pick(g, leaseIDs[:3]...)
	if g.percent(20) {
		lease = g.leaseID()
	}
	name := fmt.Appendf(nil, "lock%d", lease)
	key := fmt.Appendf(nil, "%s/%x", name, lease)
	leader := &v3electionpb.LeaderKey{Name: name, Key: key, Lease: lease, Rev: pick(g, head, head, head-1, 0)}
	if g.percent(10) {
		leader = nil
	}
	campaign := func() {
		g.call(campaignMethod, &v3electionpb.CampaignRequest{Name: name, Lease: lease, Value: g.value()})
	}
	g.oneOf(
		choice{3, func() { g.call(lockMethod, &v3lockpb.LockRequest{Name: name, Lease: lease}) }},
		choice{5, func() { g.call(unlockMethod, &v3lockpb.UnlockRequest{Key: pick(g, key, key, key, g.key(), nil)}) }},
		choice{3, func() { g.call(leaderMethod, &v3electionpb.LeaderRequest{Name: name}) }},
		choice{2, func() {
			campaign()
			g.call(proclaimMethod, &v3electionpb.ProclaimRequest{Leader: leader, Value: g.value()})
		}},
		choice{2, func() {
			campaign()
			g.call(resignMethod, &v3electionpb.ResignRequest{Leader: leader})
		}},
	)
}

func (g *generator) administer() {
	badURLs := pick(g, nil, []string{""}, []string{g.unusedAddress}, []string{"ftp://" + g.unusedAddress},
		[]string{"http://" + g.unusedAddress + "/path"})
	g.oneOf(
		choice{4, func() { g.call(statusMethod, &pb.StatusRequest{}) }},
		choice{2, func() { g.call(hashMethod, &pb.HashRequest{}) }},
		choice{1, func() { g.call(defragmentMethod, &pb.DefragmentRequest{}) }},
		choice{4, func() { g.call(alarmMethod, &pb.AlarmRequest{Alarm: pb.AlarmType(g.IntN(3))}) }},
		choice{2, func() { g.call(moveLeaderMethod, &pb.MoveLeaderRequest{TargetID: pick[uint64](g, 0, strangerID)}) }},
		choice{4, func() { g.call(memberListMethod, &pb.MemberListRequest{Linearizable: g.percent(50)}) }},
		choice{2, func() { g.call(memberAddMethod, &pb.MemberAddRequest{PeerURLs: badURLs, IsLearner: g.percent(50)}) }},
		choice{1, func() { g.call(memberRemoveMethod, &pb.MemberRemoveRequest{ID: strangerID}) }},
		choice{1, func() { g.call(memberPromoteMethod, &pb.MemberPromoteRequest{ID: strangerID}) }},
		choice{1, func() {
			g.call(memberUpdateMethod, &pb.MemberUpdateRequest{ID: strangerID, PeerURLs: []string{"http://" + g.unusedAddress}})
		}},
	)
}

// alarm raises an alarm for a few steps.
func (g *generator) alarm() {
	member, kind := pick[uint64](g, 0, strangerID, math.MaxUint64), pb.AlarmType(g.IntN(3))
	for range 1 + g.IntN(2) {
		g.call(alarmMethod, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: member, Alarm: kind})
	}
	for range g.IntN(25) {
		g.everyday()
	}
	g.call(statusMethod, &pb.StatusRequest{})
	g.call(alarmMethod, &pb.AlarmRequest{Alarm: pb.AlarmType(g.IntN(3))})
	for range 1 + g.IntN(2) {
		g.call(alarmMethod, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, MemberID: member, Alarm: kind})
	}
}

func (g *generator) watchCreate(start int64) *pb.WatchRequest {
	create := &pb.WatchCreateRequest{
		StartRevision: start, WatchId: pick[int64](g, 0, 0, 0, 1, 2, 7, -2, math.MaxInt64),
		PrevKv: g.percent(50), Fragment: g.percent(20), ProgressNotify: g.percent(20),
	}
	create.Key, create.RangeEnd = g.keyRange()
	for g.percent(25) {
		create.Filters = append(create.Filters, pb.WatchCreateRequest_FilterType(g.IntN(3)))
	}
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}}
}

func (g *generator) watchAnew() {
	w := watchRequests{slot: g.IntN(watchSlots), reopen: true}
	if g.percent(20) {
		w.requests = append(w.requests, g.watchCreate(head+1+g.Int64N(20)))
	} else {
		for range 1 + g.IntN(4) {
			start := pick(g, 0, head, head-g.Int64N(30), head-g.Int64N(30), compacted, compacted, compacted+1, compacted-1)
			w.requests = append(w.requests, g.watchCreate(start))
		}
	}
	g.add(w)
}

func (g *generator) watchMore() {
	w := watchRequests{slot: g.IntN(watchSlots)}
	g.oneOf(
		choice{5, func() { w.requests = append(w.requests, g.watchCreate(pick[int64](g, 0, 0, 0, 0, -1))) }},
		choice{5, func() { w.requests = append(w.requests, cancelRequest(pick[int64](g, 0, 1, 2, 3, 7, -1, -2))) }},
		choice{1, func() { w.requests = append(w.requests, &pb.WatchRequest{}) }},
	)
	g.add(w)
}

func (g *generator) jsonWatch() {
	key := []byte(pick(g, g.keys...))
	create := &pb.WatchCreateRequest{Key: key, PrevKv: g.percent(50), WatchId: g.Int64N(2), StartRevision: pick(g, 0, 0, head+1, -1)}
	if g.percent(30) {
		create.Filters = append(create.Filters, pb.WatchCreateRequest_NOPUT)
	}
	g.add(jsonWatch{
		create: &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}},
		put:    &pb.PutRequest{Key: key, Value: g.value()},
		style:  g.jsonStyle("watch"),
	})
}

// oddRanges are bodies for Range that are malformed, or only look it.
var oddRanges = []string{
	``, `{}`, ` { } `, `{`, `[]`, `"a"`, `nonsense`,
	`{"key":"YQ=="}`, `{"key":"YQ"}`, `{"key":"_w=="}`, `{"key":"/w=="}`, `{"key":"\u0059Q=="}`,
	`{"key":"!"}`, `{"key":1}`, `{"key":null}`, `{"key":["YQ=="]}`, `{"Key":"YQ=="}`,
	`{"key":"YQ==","limit":null}`, `{"key":"YQ==","limit":"many"}`, `{"key":"YQ==","limit":1.5}`,
	`{"key":"YQ==","limit":1.0}`, `{"key":"YQ==","limit":1e2}`, `{"key":"YQ==","limit":"9223372036854775808"}`,
	`{"key":"YQ==","keys_only":1}`, `{"key":"YQ==","sort_order":"DESCEND"}`, `{"key":"YQ==","sort_order":"SIDEWAYS"}`,
	`{"key":"YQ==","sort_order":9}`, "{\n\t\"key\" : \"YQ==\"\n}\n",
}

func (g *generator) oddHTTP() {
	r := rawHTTP{verb: http.MethodPost, route: "/v3/kv/range", method: rangeMethod, request: &pb.RangeRequest{}}
	g.oneOf(
		choice{10, func() { r.body = pick(g, oddRanges...) }},
		choice{1, func() { r.verb = pick(g, http.MethodGet, http.MethodPut, http.MethodDelete) }},
		choice{1, func() { r.route = pick(g, "/v3/kv/nothing", "/v3/kv", "/v3/kv/range/more", "/v3/kv/rangestream") }},
	)
	g.add(r)
}
