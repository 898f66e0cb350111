package wide

// The scripts of the Lock and Election services, and of the official client's recipes.

import (
	"bytes"
	"runtime"
	"strconv"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
)

// measureExclusion times taking and releasing a lock that all the clients want, and requires that no two hold it at
// once. Each client has a lease, from which prepare makes its way to take the lock.
func (r *run) measureExclusion(prepare func(c *client, lease int64) (take func() (release func()))) {
	leases, revoke := r.grantMany(r.clients)
	var holders atomic.Int32
	r.measureEach(func(c *client) operation {
		take := prepare(c, leases[c.number])
		return func(int) {
			release := take()
			expect(holders.Add(1) == 1, "a lock with one holder")
			runtime.Gosched()
			holders.Add(-1)
			release()
		}
	})
	r.expectCount(0)
	revoke()
}

func mutex(r *run) {
	r.measureExclusion(func(c *client, lease int64) func() func() {
		session := must(concurrency.NewSession(c.official, concurrency.WithLease(clientv3.LeaseID(lease)), concurrency.WithContext(c.ctx)))
		m := concurrency.NewMutex(session, r.prefix)
		return func() func() {
			check(m.Lock(c.ctx))
			return func() { check(m.Unlock(c.ctx)) }
		}
	})
}

func lock(r *run) {
	r.measureExclusion(func(c *client, lease int64) func() func() {
		return func() func() {
			key := must(c.lock.Lock(c.ctx, &v3lockpb.LockRequest{Name: []byte(r.prefix), Lease: lease})).Key
			return func() { must(c.lock.Unlock(c.ctx, &v3lockpb.UnlockRequest{Key: key})) }
		}
	})
}

func (r *run) campaign(c *client, lease int64) *v3electionpb.LeaderKey {
	return must(c.election.Campaign(c.ctx, &v3electionpb.CampaignRequest{Name: []byte(r.prefix), Lease: lease, Value: r.value(0)})).Leader
}

func campaignResign(r *run) {
	r.measureExclusion(func(c *client, lease int64) func() func() {
		return func() func() {
			leader := r.campaign(c, lease)
			return func() { must(c.election.Resign(c.ctx, &v3electionpb.ResignRequest{Leader: leader})) }
		}
	})
}

func electionLeader(r *run) {
	leases, revoke := r.grantMany(1)
	r.campaign(r.admin, leases[0])
	r.measure(func(c *client, _ int) {
		response := must(c.election.Leader(c.ctx, &v3electionpb.LeaderRequest{Name: []byte(r.prefix)}))
		expect(bytes.Equal(response.Kv.GetValue(), r.value(0)), "the leader's value")
	})
	revoke()
}

// proclaimObserve proclaims a value, and waits until an observer has it.
func proclaimObserve(r *run) {
	leases, revoke := r.grantMany(1)
	leader := r.campaign(r.admin, leases[0])
	r.measureEach(func(c *client) operation {
		stream := must(c.election.Observe(c.ctx, &v3electionpb.LeaderRequest{Name: []byte(r.prefix)}))
		observe := func(n int) { expect(bytes.Equal(must(stream.Recv()).Kv.GetValue(), r.value(n)), "an observed value") }
		observe(0)
		return func(i int) {
			must(c.election.Proclaim(c.ctx, &v3electionpb.ProclaimRequest{Leader: leader, Value: r.value(i + 1)}))
			observe(i + 1)
		}
	})
	revoke()
}

// stm moves a unit between two random accounts, and starts again after a conflict.
func stm(r *run) {
	accounts := r.pick("accounts", hundred)
	from, step, want := make([]int, r.total), make([]int, r.total), make([]int, accounts)
	for i := range from {
		from[i], step[i] = r.random.IntN(accounts), 1+r.random.IntN(accounts-1)
		want[from[i]]--
		want[(from[i]+step[i])%accounts]++
	}
	r.inParallel(accounts, func(c *client, n int) { c.put(r.key(n), []byte("0")) })
	r.measure(func(c *client, i int) {
		must(concurrency.NewSTM(c.official, func(s concurrency.STM) error {
			add := func(account, amount int) error {
				balance, err := strconv.Atoi(s.Get(string(r.key(account))))
				s.Put(string(r.key(account)), strconv.Itoa(balance+amount))
				return err
			}
			if err := add(from[i], -1); err != nil {
				return err
			}
			return add((from[i]+step[i])%accounts, 1)
		}, concurrency.WithAbortContext(c.ctx)))
	})
	r.expectCount(accounts)
	for n, pair := range r.admin.get(&pb.RangeRequest{Key: []byte(r.prefix), RangeEnd: r.end()}).Kvs {
		expect(string(pair.Value) == strconv.Itoa(want[n]), "an account's balance")
	}
}
