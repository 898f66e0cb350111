package wide

// The scripts of the Lease service.

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

func leaseGrantRevoke(r *run) { r.measure(func(c *client, _ int) { c.revoke(c.grant()) }) }

// leasedKey grants a lease, puts a key on it, and revokes it.
func leasedKey(r *run) {
	keys := r.visit(r.total)
	r.measure(func(c *client, i int) {
		id := c.grant()
		c.putRequest(&pb.PutRequest{Key: r.key(keys[i]), Value: r.value(i), Lease: id})
		c.revoke(id)
	})
	r.expectCount(0)
}

// grantMany makes leases for a script, and returns a function that revokes them.
func (r *run) grantMany(count int) (ids []int64, revoke func()) {
	ids = make([]int64, count)
	r.inParallel(count, func(c *client, n int) { ids[n] = c.grant() })
	return ids, func() { r.inParallel(count, func(c *client, n int) { c.revoke(ids[n]) }) }
}

func leaseRenew(r *run) {
	ids, revoke := r.grantMany(r.clients)
	r.measureEach(func(c *client) operation {
		stream, id := must(c.lease.LeaseKeepAlive(c.ctx)), ids[c.number]
		return func(int) {
			check(stream.Send(&pb.LeaseKeepAliveRequest{ID: id}))
			response := must(stream.Recv())
			expect(response.ID == id && response.TTL == leaseSeconds, "a renewed lease")
		}
	})
	revoke()
}

func leaseTimeToLive(r *run) {
	ids, revoke := r.grantMany(1)
	count := r.pick("keys", ten)
	for n := range count {
		r.admin.putRequest(&pb.PutRequest{Key: r.key(n), Lease: ids[0]})
	}
	r.measure(func(c *client, _ int) {
		response := must(c.lease.LeaseTimeToLive(c.ctx, &pb.LeaseTimeToLiveRequest{ID: ids[0], Keys: true}))
		expect(response.TTL > 0 && response.GrantedTTL == leaseSeconds && len(response.Keys) == count, "a lease's time and keys")
	})
	revoke()
}

func leaseList(r *run) {
	list := func(c *client) int { return len(must(c.lease.LeaseLeases(c.ctx, &pb.LeaseLeasesRequest{})).Leases) }
	earlier := list(r.admin)
	ids, revoke := r.grantMany(r.pick("leases", thousand))
	r.measure(func(c *client, _ int) { expect(list(c) == earlier+len(ids), "the number of leases") })
	revoke()
}
