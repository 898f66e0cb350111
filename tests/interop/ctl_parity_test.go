package interop

// The same command lines go through etcdctl and bulkheadctl, each to a server of its own. The two
// servers have the same ids and history, so the output must be the same bytes.

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"bulkhead/tests/interop/harness"
)

type ctlTwins struct {
	t       *testing.T
	members [2]*harness.Member
	lines   [2]commandLine // etcdctl, then bulkheadctl.
	loose   bool           // Numbers and times may differ.
}

func newCtlTwins(t *testing.T, binary string) ctlTwins {
	twins := ctlTwins{t: t}
	peer := harness.URL(t) // Never dialled. The ids follow from it.
	for i := range twins.members {
		twins.members[i] = startOne(t, binary, "--name=twin", "--initial-cluster=twin="+peer, "--initial-advertise-peer-urls="+peer)
		twins.lines[i] = ctlAt(t, twins.members[i].ClientURL)
	}
	twins.lines[0].program = harness.EtcdTool("etcdctl")
	return twins
}

func (w ctlTwins) loosely() ctlTwins { w.loose = true; return w }

func (w ctlTwins) fed(input string) ctlTwins {
	w.lines[0].input, w.lines[1].input = input, input
	return w
}

func (w ctlTwins) withEnv(env ...string) ctlTwins {
	w.lines[0].env, w.lines[1].env = env, env
	return w
}

func (w ctlTwins) prepare(step func(b bare)) {
	for _, m := range w.members {
		step(bareOn(m.Conn()))
	}
}

var (
	ctlFigures     = regexp.MustCompile(` *\b[0-9a-f]{12,}\b| *[0-9][0-9.]*(µs|ms|s| [kM]?B)?`)
	ctlPadding     = regexp.MustCompile(`  +|(─)+`)
	ctlAlarmGap    = regexp.MustCompile(` +alarm:`) // Go's protobuf varies it on purpose.
	ctlServerError = regexp.MustCompile(`(?m)^(Error: |watch was canceled).*(etcdserver|rpc error|not supported as).*$`)
)

// comparable keeps of standard error only what came from the server: our usage errors are our own.
func (w ctlTwins) comparable(i int, outcome commandOutcome) commandOutcome {
	outcome.stdout = strings.ReplaceAll(outcome.stdout, w.members[i].ClientURL, "URL")
	outcome.stdout = ctlAlarmGap.ReplaceAllString(outcome.stdout, " alarm:")
	if w.loose {
		outcome.stdout = ctlPadding.ReplaceAllString(ctlFigures.ReplaceAllString(outcome.stdout, " #"), " ")
	}
	outcome.stderr = strings.Join(ctlServerError.FindAllString(outcome.stderr, -1), "\n")
	return outcome
}

// words splits at spaces. "_" is the empty word.
func ctlWords(line string) []string {
	words := strings.Split(line, " ")
	for i, word := range words {
		if word == "_" {
			words[i] = ""
		}
	}
	return words
}

func (w ctlTwins) same(lines ...string) (outcomes [2]commandOutcome) {
	w.t.Helper()
	for _, line := range lines {
		var both sync.WaitGroup
		for i := range outcomes {
			both.Go(func() { outcomes[i] = w.lines[i].run(ctlWords(line)...) })
		}
		both.Wait()
		assert.Equal(w.t, w.comparable(0, outcomes[0]), w.comparable(1, outcomes[1]), "%s\n%s", line, outcomes[1].stderr)
	}
	return outcomes
}

// inEveryFormat runs the lines in order, once for each format.
func (w ctlTwins) inEveryFormat(lines ...string) {
	w.t.Helper()
	for _, format := range []string{"simple", "json", "fields", "table", "protobuf"} {
		for _, line := range lines {
			if !w.loose || format != "protobuf" {
				w.same("-w " + format + " " + line)
			}
		}
	}
}

func TestCtlKeysMatchEtcdctl(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		w := newCtlTwins(t, binary)
		require.Equal(t, "OK\n", w.same("put a 1", "put b <é\u00a0\u200b😀\x7f\xff\"\\\t>", "put -- -k -1", "put \xff\xff _")[1].stdout)
		w.fed("two\nlines\x00").same("put piped")
		w.inEveryFormat("put a 2 --prev-kv", "get _ --prefix", "put ab 3", "del ab --prefix --prev-kv")
		w.same("get a c", "get b --from-key --limit=2 -wjson", "get \xff --prefix --hex", "get a --hex -w=fields", "get nothing -w json",
			"get a --rev 2 --print-value-only", "get _ --from-key --keys-only --order descend --sort-by=modify",
			"get _ --prefix --count-only -w fields", "get a z --min-mod-rev 3 --max-create-rev=0x5 --consistency s",
			"get a z --stream --order ASCEND", "get a z --stream --limit 1 -w json", "--limit 1 get a z --prefix=false", "ge a",
			"put a --ignore-value --ignore-lease", "del x z --range", "del \xff --from-key", "compact 3 --physical")
		w.withEnv("ETCDCTL_WRITE_OUT=fields", "ETCDCTL_HEX=true", "ETCDCTL_API=3").same("get a")
		w.same("get a --rev 2", "get a --rev 999", "get _", "put a 1 --lease 5", "compaction 2", "compaction x", "put a bcd --max-request-bytes 2",
			"get", "get a -1", "get a --nope", "get a --limit x", "get a --limit", "nope", "get a b --prefix", "get a --order up",
			"get a --consistency x", "get a --count-only", "get a -w nope", "get a --cacert _", "put a", "put a 1 --lease z", "del a b c",
			"get a --min-mod-rev 5 --max-mod-rev 4", "get a --print-value-only -w json")

		w.fed("mod(\"a\") > \"0\"\nval(\"-k\") != \"\\x41b\"\n\nput \"t \\u00e9\" 'x \\y' --prev-kv\nget a c --limit 1\ndel gone\n\n\n").inEveryFormat("txn")
		w.fed("ver(\"a\") = \"99\"\n  c(\"a\")  <  \"1\"\n\n\nget t --prefix\n\n").same("txn -i")
		for _, input := range []string{"\nput a cut\n", "mod(a) > 0\n\n\n\n", "\nput a 1 --nope\n\n\n", "\nget a b --prefix\n\n\n", "\nput a 1\nput a 2\n\n\n"} {
			w.fed(input).same("txn")
		}
		w.inEveryFormat("watch a --rev 1")
		w.same("watch", "watch a b --prefix", "watch a --", "watch -i", "lock", "elect e", "elect e v -l", "make-mirror", "snapshot save", "check perf --load x", "check datascale --prefix a")

		// The command fails at the first event, which ends the watch.
		last := fmt.Sprint(put(t, w.members[0].Client(), "w", "\"x\"\n"))
		put(t, w.members[1].Client(), "w", "\"x\"\n")
		w.inEveryFormat("watch w --prev-kv --rev " + last + " -- printenv ETCD_WATCH_REVISION ETCD_WATCH_EVENT_TYPE ETCD_WATCH_KEY ETCD_WATCH_VALUE UNSET")
		w.withEnv("ETCDCTL_WATCH_KEY=v", "ETCDCTL_WATCH_RANGE_END=x").same("watch --rev "+last+" -- false", "watch w")
		w.loosely().same("lock l printenv ETCD_LOCK_KEY ETCD_LOCK_REV", "lock l -- ls /nonexistent", "lock l /nonexistent", "get l --prefix")
	})
}

func TestCtlClusterMatchesEtcdctl(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		w := newCtlTwins(t, binary)
		ctx := harness.Context(t)
		w.same("lease list -w json")
		w.prepare(func(b bare) { must(b.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: 0xab, TTL: longTTL}))(t) })
		w.same("put a 1 --lease ab", "get a -w fields --hex")
		w.inEveryFormat("lease list", "lease keep-alive --once ab", "lease timetolive 7 --keys", "member list")
		w.loosely().inEveryFormat("lease timetolive ab --keys", "lease grant 600", "endpoint status", "endpoint health --cluster", "endpoint hashkv")
		w.same("lease revoke ab", "lease revoke ab", "lease keep-alive ab", "lease keep-alive --once ab", "lease grant x", "lease grant 99999999999",
			"member list --hex -w json --consistency s", "member list --hex -w fields", "endpoint hashkv --rev 2", "endpoint status -w protobuf",
			"member remove 1", "member promote z", "member add x", "move-leader 1", "downgrade validate 3.6", "downgrade validate 3.1", "downgrade cancel")
		self := fmt.Sprintf("%x", w.members[0].ID())
		w.inEveryFormat("move-leader " + self)
		w.loosely().same("defrag --cluster")

		raise := func(b bare) {
			must(b.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: 7, Alarm: pb.AlarmType_NOSPACE}))(t)
		}
		w.prepare(raise)
		w.inEveryFormat("alarm list")
		w.loosely().same("endpoint health -w json", "put a 1")
		w.same("alarm disarm -w json", "alarm list")

		// A new member's id depends on the time, and decides its place in the list.
		peer := harness.URL(t)
		id := regexp.MustCompile(`Member +(\w+) added as learner to`)
		added := [2]string{}
		for i, line := range w.lines {
			added[i] = line.ok("member", "add", "new", "--learner", "--peer-urls", peer)
			hex := id.FindStringSubmatch(added[i])[1]
			added[i] = strings.NewReplacer("new="+peer+",", "", ",new="+peer, "").Replace(added[i])
			added[i] += line.ok("member", "update", hex, "--peer-urls", peer) + line.ok("member", "remove", hex, "-wjson", "--hex")
			added[i] = strings.NewReplacer(fmt.Sprintf("%16s", hex), "ID", w.members[i].ClientURL, "URL").Replace(added[i])
		}
		assert.Equal(t, added[0], added[1])
		w.same("downgrade enable 3.6")
	})
}

func TestCtlAuthMatchesEtcdctl(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		w := newCtlTwins(t, binary)
		w.inEveryFormat("role add r<", "role grant-permission r< read a --prefix", "user add u:p", "user grant-role u r<",
			"role get r<", "user get u", "role list", "user list", "auth status", "user delete u", "role delete r<")
		w.same("auth enable", "role add r", "role add r", "role grant-permission r readwrite k", "role grant-permission r WRITE m n",
			"role grant-permission r read x --from-key", "role grant-permission r write _ --prefix", "role grant-permission r all k",
			"user add u --new-user-password -p:q", "user add cn --no-password", "user add :p", "user grant-role u r", "user get u --detail",
			"role revoke-permission r m n", "role revoke-permission r _ --prefix", "role revoke-permission r x --from-key", "role revoke-permission r z")
		w.fed("one\ntwo\n").same("user add root")
		w.fed("old\nold\n").same("user add root")
		w.fed("secret\n").same("user passwd root --interactive=false", "auth enable", "--user root role get root")
		w.same("get k", "--user u:wrong get k", "--user u --password -p:q put k v", "--user u:-p:q get z", "--user u:-p:q watch z -w json",
			"--auth-jwt-token nonsense get k", "--user root:secret user revoke-role u r")
		w.withEnv("ETCDCTL_USER=root", "ETCDCTL_PASSWORD=secret").same("auth disable", "get k")
	})
}

func TestCtlHasEveryCommandAndFlagOfEtcdctl(t *testing.T) {
	t.Parallel()
	theirs := commandLine{t: t, program: harness.EtcdTool("etcdctl")}
	ours := commandLine{t: t, program: harness.CtlBinary()}
	flag := regexp.MustCompile(`(?m)^ +((?:-\w, )?--[\w-]+)`)
	list := regexp.MustCompile(`(?m)^[\w -]*[cC]ommands:?\n((?:  .*\n)+)`)
	flags, commands := 0, 0
	compare := func(words ...string) string {
		want, got := theirs.ok(words...), ours.ok(words...)
		for _, match := range flag.FindAllStringSubmatch(want, -1) {
			if match[1] != "-h, --help" {
				assert.Contains(t, got, match[1]+" ", "%q", words)
				flags++
			}
		}
		return want
	}
	var walk func(path ...string)
	walk = func(path ...string) {
		commands++
		for _, block := range list.FindAllStringSubmatch(compare(append(path, "--help")...), -1) {
			for line := range strings.Lines(block[1]) {
				walk(append(path[:len(path):len(path)], strings.Fields(line)[0])...)
			}
		}
	}
	walk()
	compare("options")
	require.Greater(t, commands, 60)
	require.Greater(t, flags, 80)
	require.Contains(t, ours.ok("version"), theirs.ok("version"))
}
