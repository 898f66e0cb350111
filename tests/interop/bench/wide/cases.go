package wide

import (
	"cmp"
	"slices"
)

// Numbers of clients, keys and the like.
var (
	one       = band{1, 1}
	four      = band{3, 5}
	ten       = band{8, 12}
	sixteen   = band{12, 20}
	thirty    = band{25, 35}
	sixtyFour = band{48, 80}
	hundred   = band{80, 120}
	thousand  = band{800, 1000}
)

// Sizes of values.
var (
	tiny     = band{16, 32}
	small    = band{64, 512}
	kilobyte = band{800, 1300}
	medium   = band{24_000, 36_000}
	megabyte = band{800_000, 1 << 20}
)

// The totals make a case last up to a few seconds on etcd, on two cores.

var puts = []Case{
	{name: "put", value: small, total: 1500, rpcs: "KV/Put", script: put},
	{name: "put-follower", value: small, total: 1200, atFollower: true, rpcs: "KV/Put", script: put},
	{name: "put-4", target: "0.4", clients: four, value: kilobyte, total: 4000, rpcs: "KV/Put", script: put},
	{name: "put-16", target: "0.4", clients: sixteen, value: kilobyte, total: 8000, rpcs: "KV/Put", script: put},
	{name: "put-64", target: "0.4", clients: sixtyFour, value: kilobyte, total: 14_000, rpcs: "KV/Put", script: put},
	{name: "put-1000", clients: thousand, value: tiny, total: 20_000, rpcs: "KV/Put", script: put},
}

var largePuts = []Case{
	{name: "put-30kb", target: "0.7", clients: four, value: medium, total: 2500, rpcs: "KV/Put", script: put},
	{name: "put-1mb", target: "0.7", value: megabyte, total: 120, rpcs: "KV/Put", script: put},
	{name: "put-1mb-4", target: "0.7", clients: four, value: megabyte, total: 120, rpcs: "KV/Put", script: put},
}

var otherWrites = []Case{
	{name: "overwrite", clients: sixteen, value: kilobyte, total: 6000, rpcs: "KV/Put", script: overwrite},
	{name: "txn-swap", clients: four, value: kilobyte, total: 3000, rpcs: "KV/Txn", script: compareAndSwap},
	{name: "txn-puts", clients: four, value: small, total: 600, rpcs: "KV/Txn", script: txnPuts},
	{name: "delete", clients: four, value: small, total: 3000, rpcs: "KV/DeleteRange", script: deleteKey},
	{name: "delete-range", value: small, total: 500, rpcs: "KV/DeleteRange", script: deleteRange},
}

var gets = []Case{
	{name: "get", value: small, total: 4000, rpcs: "KV/Range", script: get},
	{name: "get-follower", value: small, total: 3000, atFollower: true, rpcs: "KV/Range", script: get},
	{name: "get-serializable", value: small, total: 6000, rpcs: "KV/Range", script: getSerializable},
	{name: "get-missing", clients: four, total: 8000, rpcs: "KV/Range", script: getMissing},
	{name: "get-4", target: "0.4", clients: four, value: kilobyte, total: 8000, rpcs: "KV/Range", script: get},
	{name: "get-16", target: "0.4", clients: sixteen, value: kilobyte, total: 16_000, rpcs: "KV/Range", script: get},
	{name: "get-64", target: "0.4", clients: sixtyFour, value: kilobyte, total: 25_000, rpcs: "KV/Range", script: get},
	{name: "get-1000", clients: thousand, value: tiny, total: 30_000, rpcs: "KV/Range", script: get},
	{name: "txn-gets", clients: four, value: small, total: 5000, rpcs: "KV/Txn", script: txnGets},
}

var largeGets = []Case{
	{name: "get-30kb", clients: four, value: medium, total: 5000, rpcs: "KV/Range", script: get},
	{name: "get-1mb", target: "0.7", value: megabyte, total: 600, rpcs: "KV/Range", script: get},
	{name: "get-1mb-4", target: "0.7", clients: four, value: megabyte, total: 800, rpcs: "KV/Range", script: get},
}

var rangeReads = []Case{
	{name: "range-10", clients: sixteen, value: small, total: 10_000, rpcs: "KV/Range", script: ranges(ten, readValues)},
	{name: "range-1000", value: small, total: 500, rpcs: "KV/Range", script: ranges(thousand, readValues)},
	{name: "range-page", clients: four, value: kilobyte, total: 2500, rpcs: "KV/Range", script: ranges(thousand, readPage)},
	{name: "range-keys", value: small, total: 800, rpcs: "KV/Range", script: ranges(thousand, readKeys)},
	{name: "range-count", clients: four, total: 6000, rpcs: "KV/Range", script: ranges(thousand, readCount)},
	{name: "range-last", value: small, total: 800, rpcs: "KV/Range", script: ranges(thousand, readLast)},
	{name: "range-stream-10", target: "0.7", clients: four, value: small, total: 5000, rpcs: "KV/RangeStream", script: ranges(ten, readStream)},
	{name: "range-stream-10000", target: "0.7", value: kilobyte, total: 40, rpcs: "KV/RangeStream", script: ranges(band{8000, 12_000}, readStream)},
}

var history = []Case{
	{name: "compact", value: small, total: 100, rpcs: "KV/Compact", script: compact},
	{name: "queue", target: "0.8", value: small, total: 700, rpcs: "KV/Put KV/Range KV/DeleteRange", script: queue},
}

var watches = []Case{
	{name: "watch-create", clients: four, total: 8000, rpcs: "Watch/Watch", script: watchCreate},
	{name: "watch-open", total: 4000, rpcs: "Watch/Watch", script: watchOpen},
	{name: "watch-progress", total: 8000, rpcs: "Watch/Watch", script: watchProgress},
	{name: "watch-past", clients: sixteen, value: small, total: 200, rpcs: "Watch/Watch", script: watchPast},
	{name: "watch-event", value: small, total: 1200, rpcs: "Watch/Watch", script: watchEvents(one)},
	{name: "watch-event-64", clients: sixtyFour, value: kilobyte, total: 8000, rpcs: "Watch/Watch", script: watchEvents(one)},
	{name: "watch-shared", value: small, total: 400, rpcs: "Watch/Watch", script: watchEvents(hundred)},
	{name: "watch-event-1mb", value: megabyte, total: 50, rpcs: "Watch/Watch", script: watchEvents(one)},
}

var leases = []Case{
	{name: "lease-grant-revoke", target: "0.7", total: 800, rpcs: "Lease/LeaseGrant Lease/LeaseRevoke", script: leaseGrantRevoke},
	{name: "lease-key", target: "0.7", clients: sixteen, value: small, total: 3000, rpcs: "Lease/LeaseGrant Lease/LeaseRevoke", script: leasedKey},
	{name: "lease-ttl", target: "0.7", total: 5000, rpcs: "Lease/LeaseTimeToLive", script: leaseTimeToLive},
	{name: "lease-ttl-follower", target: "0.7", total: 3000, atFollower: true, rpcs: "Lease/LeaseTimeToLive", script: leaseTimeToLive},
	// At the leader, Bulkhead asks a quorum before it answers, and etcd does not.
	{name: "lease-renew-leader", target: "2", total: 6000, rpcs: "Lease/LeaseKeepAlive", script: leaseRenew},
	{name: "lease-renew-follower", target: "0.7", total: 3000, atFollower: true, rpcs: "Lease/LeaseKeepAlive", script: leaseRenew},
	{name: "lease-renew-1000", clients: thousand, total: 15_000, rpcs: "Lease/LeaseKeepAlive", script: leaseRenew},
	{name: "lease-list", total: 1500, rpcs: "Lease/LeaseLeases", script: leaseList},
}

var recipes = []Case{
	{name: "mutex", target: "0.6", total: 700, script: mutex},
	{name: "mutex-30", target: "0.6", clients: thirty, total: 500, script: mutex},
	{name: "stm", target: "0.6", clients: ten, total: 1500, script: stm},
}

var locks = []Case{
	{name: "lock", target: "0.7", total: 700, rpcs: "Lock/Lock Lock/Unlock", script: lock},
	{name: "lock-10", target: "0.7", clients: ten, total: 300, rpcs: "Lock/Lock Lock/Unlock", script: lock},
	{name: "election-campaign", target: "0.7", value: small, total: 600, rpcs: "Election/Campaign Election/Resign", script: campaignResign},
	{name: "election-leader", target: "0.7", clients: four, value: small, total: 6000, rpcs: "Election/Leader", script: electionLeader},
	{name: "election-observe", target: "0.7", value: small, total: 1000, rpcs: "Election/Proclaim Election/Observe", script: proclaimObserve},
}

var wholeStore = []Case{
	{name: "hash", total: 80, rpcs: "Maintenance/Hash", script: onWholeStore(hash)},
	{name: "hash-kv", total: 80, rpcs: "Maintenance/HashKV", script: onWholeStore(hashKV)},
	{name: "snapshot", total: 15, rpcs: "Maintenance/Snapshot", script: onWholeStore(snapshot)},
	{name: "defragment", total: 10, rpcs: "Maintenance/Defragment", script: onWholeStore(defragment)},
}

var administration = []Case{
	{name: "status", total: 5000, rpcs: "Maintenance/Status", script: status},
	{name: "alarm-list", total: 1200, rpcs: "Maintenance/Alarm", script: alarmList},
	{name: "member-list", total: 3000, rpcs: "Cluster/MemberList", script: memberList},
	{name: "user-add-delete", total: 400, rpcs: "Auth/UserAdd Auth/UserDelete", script: withAccounts(userAddDelete)},
	{name: "user-grant-revoke", total: 400, rpcs: "Auth/UserGrantRole Auth/UserRevokeRole", script: withAccounts(userGrantRevoke)},
	{name: "user-password", total: 12, rpcs: "Auth/UserChangePassword", script: withAccounts(userChangePassword)},
	{name: "user-get", total: 1000, rpcs: "Auth/UserGet", script: withAccounts(userGet)},
	{name: "user-list", total: 1000, rpcs: "Auth/UserList", script: withAccounts(userList)},
	{name: "role-add-delete", total: 400, rpcs: "Auth/RoleAdd Auth/RoleDelete", script: withAccounts(roleAddDelete)},
	{name: "role-grant-revoke", total: 400, rpcs: "Auth/RoleGrantPermission Auth/RoleRevokePermission", script: withAccounts(roleGrantRevoke)},
	{name: "role-get", total: 1000, rpcs: "Auth/RoleGet", script: withAccounts(roleGet)},
	{name: "role-list", total: 1000, rpcs: "Auth/RoleList", script: withAccounts(roleList)},
	{name: "downgrade-validate", total: 2500, rpcs: "Maintenance/Downgrade", script: downgradeValidate},
	{name: "member-update", total: 300, rpcs: "Cluster/MemberUpdate", script: memberUpdate},
	{name: "member-add-remove", total: 100, rpcs: "Cluster/MemberAdd Cluster/MemberRemove", script: memberAddRemove},
	{name: "move-leader", total: 12, rpcs: "Maintenance/MoveLeader", script: moveLeader},
}

// This needs a new cluster: behind a long log etcd's learner gets a snapshot, and may then never start.
var promotion = []Case{
	{name: "member-promote", total: 1, rpcs: "Cluster/MemberPromote", script: memberPromote},
}

// These run only by the routes that borrow them.
var others = []Case{
	{name: "connect", value: small, total: 1000, rpcs: "KV/Range", script: connectAndGet},
	{name: "handshake", target: "0.7", value: small, total: 400, rpcs: "KV/Range", script: connectAndGet},
	{name: "login", total: 16, rpcs: "Auth/Authenticate", script: login},
	// Both servers spend nearly all of a login in bcrypt.
	{name: "login-4", target: "1.1", cpuTarget: "1", clients: band{4, 4}, total: 32, rpcs: "Auth/Authenticate", script: login},
	{name: "enabled", total: 1200, rpcs: "Auth/AuthStatus", script: authStatus},
	{name: "auth-switch", total: 24, rpcs: "Auth/AuthEnable Auth/AuthDisable", script: authEnableDisable},
}

var pages = []Case{
	{name: "metrics", target: "0.6", total: 300, script: page("/metrics", "etcd_server_has_leader 1")},
	{name: "health", total: 2500, script: page("/health", `"health":"true"`)},
	{name: "readyz", total: 2500, script: page("/readyz", "ok")},
	{name: "version", total: 6000, script: page("/version", "etcdserver")},
}

var commands = []Case{
	{name: "put", value: small, total: 60, script: ctlPut},
	{name: "get", value: small, total: 60, script: ctlGet(one)},
	{name: "get-1000", value: kilobyte, total: 40, script: ctlGet(thousand)},
	{name: "del", value: small, total: 60, script: ctlDelete},
	{name: "lease-grant", total: 60, script: command("lease grant 3600", "granted with TTL(3600s)")},
	{name: "member-list", total: 60, script: command("member list", "started, m3")},
	{name: "status", total: 60, script: command("endpoint status", ", true, false, ")},
	{name: "health", total: 60, script: command("endpoint health", "is healthy")},
}

// borrow returns cases to run by another route, with half as many operations. A target replaces their own.
func borrow(target string, names ...string) (cases []Case) {
	all := slices.Concat(puts, largePuts, otherWrites, gets, largeGets, rangeReads, history, watches, leases, locks,
		wholeStore, administration, promotion, others)
	for _, name := range names {
		c := all[slices.IndexFunc(all, func(c Case) bool { return c.name == name })]
		c.target, c.total = cmp.Or(target, c.target), (c.total+1)/2
		cases = append(cases, c)
	}
	return cases
}

func namesOf(cases []Case) (names []string) {
	for _, c := range cases {
		names = append(names, c.name)
	}
	return names
}

// group names cases after their route. A target is for those that have none.
func group(by route, target string, lists ...[]Case) Group {
	cases := slices.Concat(lists...)
	for i, c := range cases {
		cases[i].name, cases[i].target = by.name+c.name, cmp.Or(c.target, target)
	}
	return Group{by, cases}
}

// Within a group, the cases that write most come last. A case that would leave much behind has a group of its own.
var groups = []Group{
	group(direct, "", puts),
	group(direct, "", largePuts[:1]),
	group(direct, "", largePuts[1:2]),
	group(direct, "", largePuts[2:]),
	group(direct, "", otherWrites),
	group(direct, "", borrow("", "connect"), gets),
	group(direct, "", largeGets),
	group(direct, "", rangeReads),
	group(direct, "", history),
	group(direct, "", watches),
	group(direct, "", leases, recipes, locks),
	group(direct, "", wholeStore),
	group(direct, "", administration),
	group(direct, "", promotion),

	group(route{name: "http-", json: true}, "", pages),
	group(overJSON, "",
		borrow("", "compact", "watch-open", "watch-event", "lease-grant-revoke", "lease-ttl", "lease-renew-follower", "lease-list",
			"lock", "election-campaign", "election-leader", "election-observe", "txn-swap"),
		borrow("0.6", "connect", "get", "get-16", "range-1000", "delete", "put", "put-16"),
		borrow("1", "get-1mb", "put-1mb")),
	group(overJSON, "", borrow("", namesOf(wholeStore)...), borrow("", "auth-switch")),
	group(overJSON, "", borrow("", namesOf(administration)...)),
	group(overJSON, "", borrow("", namesOf(promotion)...)),

	group(overTLS, "", borrow("", "handshake", "auth-switch"),
		borrow("1", "get", "get-64", "range-1000", "watch-event", "put", "put-64", "get-1mb", "put-1mb")),
	group(withAuth, "", borrow("", "login", "login-4", "enabled", "lease-grant-revoke", "lock", "txn-swap", "watch-event"),
		borrow("0.7", "watch-create", "watch-open", "get", "get-64", "put", "put-64")),
	group(jsonWithAuth, "", borrow("", "handshake", "login", "enabled"), borrow("0.7", "get", "put")),

	group(viaProxy, "", borrow("0.7", "connect", "get", "get-serializable", "get-64", "range-1000", "watch-create", "watch-event",
		"watch-shared", "lease-grant-revoke", "lock", "txn-swap", "put", "put-64", "get-1mb")),
	group(viaGateway, "", borrow("0.7", "connect", "get", "get-64", "watch-event", "put", "put-64", "get-1mb")),
	group(fromCtl, "0.7", commands),
	group(fromCtl, "0.7", []Case{{name: "snapshot", total: 10, script: onWholeStore(ctlSnapshot)}}),
}
