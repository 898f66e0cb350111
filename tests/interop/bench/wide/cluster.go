package wide

// The scripts of the Cluster and Maintenance services.

import (
	"bytes"
	"crypto/sha256"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

func memberList(r *run) {
	r.measure(func(c *client, _ int) {
		expect(len(must(c.cluster.MemberList(c.ctx, &pb.MemberListRequest{Linearizable: true})).Members) == 3, "the members")
	})
}

func memberUpdate(r *run) {
	follower := r.cluster.Follower()
	request := &pb.MemberUpdateRequest{ID: follower.ID(), PeerURLs: []string{follower.PeerURL}}
	r.measure(func(c *client, _ int) {
		expect(len(must(c.cluster.MemberUpdate(c.ctx, request)).Members) == 3, "the members")
	})
}

// memberAddRemove adds a learner that never starts, and removes it.
func memberAddRemove(r *run) {
	addAndRemove := func(c *client, url string) {
		added := must(c.cluster.MemberAdd(c.ctx, &pb.MemberAddRequest{PeerURLs: []string{url}, IsLearner: true}))
		expect(len(added.Members) == 4 && added.Member.GetIsLearner(), "an added learner")
		expect(len(must(c.cluster.MemberRemove(c.ctx, &pb.MemberRemoveRequest{ID: added.Member.ID})).Members) == 3, "the members")
	}
	// A member's id comes from its URL and the second, and the id of a removed member cannot be used again.
	urls := make([]string, r.total+1)
	for i := range urls {
		urls[i] = harness.URL(r.t)
	}
	r.eventually(func() { addAndRemove(r.admin, urls[r.total]) }) // A cluster refuses in its first seconds.
	r.measure(func(c *client, i int) { addAndRemove(c, urls[i]) })
}

// memberPromote leaves a fourth member, so it must be the last case of its group.
func memberPromote(r *run) {
	learner := r.cluster.Grow(true)
	id := learner.ID()
	r.admin.put(r.key(0), r.value(0))
	r.eventually(func() { expect(learner.Status().Header.Revision == r.admin.revision, "the learner's revision") })
	r.measure(func(c *client, _ int) {
		members := must(c.cluster.MemberPromote(c.ctx, &pb.MemberPromoteRequest{ID: id})).Members
		expect(len(members) == 4 && !slices.ContainsFunc(members, (*pb.Member).GetIsLearner), "four voters")
	})
}

// moveLeader passes the leadership round the members.
func moveLeader(r *run) {
	var members []*client
	var ids []uint64
	for _, url := range r.urls(false) {
		c := r.connect(url)
		members, ids = append(members, c), append(ids, c.status().Header.MemberId)
	}
	r.measure(func(c *client, i int) {
		from, to := i%len(ids), (i+1)%len(ids)
		c.conn = members[from].conn
		must(c.maintenance.MoveLeader(c.ctx, &pb.MoveLeaderRequest{TargetID: ids[to]}))
		c.offTheClock(func() { r.eventually(func() { expect(members[to].status().Leader == ids[to], "the new leader") }) })
	})
}

func (c *client) status() *pb.StatusResponse {
	return must(c.maintenance.Status(c.ctx, &pb.StatusRequest{}))
}

func status(r *run) {
	leader := r.admin.status().Leader
	r.measure(func(c *client, _ int) { expect(c.status().Leader == leader, "the leader") })
}

func alarmList(r *run) {
	r.measure(func(c *client, _ int) {
		expect(len(must(c.maintenance.Alarm(c.ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_GET})).Alarms) == 0, "no alarms")
	})
}

func downgradeValidate(r *run) {
	validate := func(c *client, _ int) {
		request := &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: "3.6"}
		expect(must(c.maintenance.Downgrade(c.ctx, request)).Version != "", "the cluster's version")
	}
	r.eventually(func() { validate(r.admin, 0) }) // A new cluster has yet to agree on its version.
	r.measure(validate)
}

// onWholeStore makes a script for a request whose cost depends on all that the store holds. Those cases have a
// cluster to themselves, and share its keys, so that each finds the same store whichever of them run.
func onWholeStore(script func(*run)) func(*run) {
	return func(r *run) {
		store := *r
		store.inputs = newInputs(Case{name: "store", value: kilobyte}, r.Seed, r.Scale)
		keys := r.scaled(band{8000, 12_000}.pick(store.random))
		r.describe("keys", keys)
		r.describe("bytes", store.valueBytes)
		if len(r.admin.get(&pb.RangeRequest{Key: store.key(0)}).Kvs) == 0 {
			store.fill(keys)
		}
		script(r)
		store.expectStored(keys)
	}
}

func hash(r *run) {
	r.measure(func(c *client, _ int) { expect(must(c.maintenance.Hash(c.ctx, &pb.HashRequest{})).Hash != 0, "a hash") })
}

func hashKV(r *run) {
	hashAt := func(c *client) uint32 { return must(c.maintenance.HashKV(c.ctx, &pb.HashKVRequest{})).Hash }
	want := hashAt(r.connect(r.cluster.Follower().ClientURL))
	r.measure(func(c *client, _ int) { expect(hashAt(c) == want, "the same hash as a follower's") })
}

func snapshot(r *run) {
	var file []byte
	r.measure(func(c *client, _ int) {
		file = file[:0]
		drain(must(c.maintenance.Snapshot(c.ctx, &pb.SnapshotRequest{})), func(chunk *pb.SnapshotResponse) {
			file = append(file, chunk.Blob...)
		})
		c.offTheClock(func() {
			expect(len(file) > sha256.Size, "a snapshot's size")
			sum := sha256.Sum256(file[:len(file)-sha256.Size])
			expect(bytes.HasSuffix(file, sum[:]), "a snapshot's SHA-256")
		})
	})
}

// Each follows a write, since Bulkhead has nothing to do for a store that has not changed.
func defragment(r *run) {
	r.measure(func(c *client, _ int) {
		c.offTheClock(func() { c.put(r.key(0), make([]byte, 1000)) })
		must(c.maintenance.Defragment(c.ctx, &pb.DefragmentRequest{}))
	})
}
