package interop

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"

	"bulkhead/tests/interop/harness"
)

var startCount = flag.Int("starts", 24, "how many generated configurations TestStartingGenerated starts")

// A setting is one flag, variable or key, with its value as it is written there.
type setting struct{ source, name, value string }

func (s setting) String() string { return s.source + " " + s.name + "=" + s.value }

var (
	numberSpellings = strings.Fields(`0 1 7 20 150 2000 1_000 0x7d0 0X7D0 0x_20 03720 0o3720 0O17 0b11111010000 0_17 00 +150 -0 -1 -0x10
		4294967295 4294967296 9223372036854775807 18446744073709551615 18446744073709551616 08 0x 1__0 1e3 1.5 2000.0 1k true`)
	durationSpellings = strings.Fields(`0 0s -0 1ns 500us 500µs 500μs 150ms 1.5s .5s 5.s +5s -5s 1h30m 1m1m 2562047h 2562048h
		5 5000000000 -1 1d 5S inf s`)
	booleanSpellings = strings.Fields(`1 t T true TRUE True 0 f F false FALSE False yes no on Off y tRUE 2`)
	// For flags that take text. $DIR and $URL stand for the test's own directory and a free port.
	textSpellings = map[string][]string{
		"name":                        {"a", "default", "node-1.example", "ü", "a b", "7"},
		"wal-dir":                     {"$DIR/log", "log", "$DIR/a/b/", ""},
		"initial-cluster-token":       {"a", "a,b", "7", ""},
		"initial-cluster-state":       {"new", "NEW", "old", ""},
		"advertise-client-urls":       {"$URL", "$URL/", "http://localhost:1,http://127.0.0.1:1", "HTTP://localhost:1", "http://[::1]:1", "http://localhost", "unix://a:1", "unixs:///a", "localhost:1", "http://localhost:1,", "http://localhost:01", "http://localhost:99999", "http://localhost:1?a"},
		"listen-metrics-urls":         {"$URL", "$URL/", "$URL/metrics", "unix://$DIR/metrics", "ftp://127.0.0.1:1", ""},
		"auto-compaction-mode":        {"periodic", "revision", "Periodic", ""},
		"auto-compaction-retention":   {"0", "1", "010", "08", "+5", "5m", "1.5h", "500µs", "-1", "-1h", "0x10", "soon", ""},
		"auth-token":                  {"simple", "simple,a=b", "simple,a", "jwt", "other", ""},
		"backend-bbolt-freelist-type": {"map", "array", "other"},
		"cipher-suites":               {"TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_AES_128_GCM_SHA256", "TLS_RSA_WITH_RC4_128_SHA", "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "other", ""},
		"tls-min-version":             {"TLS1.2", "TLS1.3", "TLS1.1", "tls1.3", ""},
		"tls-max-version":             {"TLS1.2", "TLS1.3", "1.3", ""},
		"cors":                        {"*", "http://localhost:1", "http://localhost", ""},
		"host-whitelist":              {"*", "127.0.0.1,localhost", ""},
		"metrics":                     {"basic", "extensive", "Extensive", "other", ""},
		"logger":                      {"zap", "capnslog", ""},
		"log-level":                   {"debug", "info", "warn", "warning", "WARN", "Info", "error", "dpanic", "panic", "fatal", "loud", ""},
		"log-format":                  {"json", "console", "JSON", ""},
		"log-outputs":                 {"default", "stderr", "stdout,stderr", "$DIR/out", "default,stderr", "$DIR/none/out", ""},
		"log-rotation-config-json":    {"{}", `{"maxsize":1}`, `{"MaxAge":1,"other":1}`, `{"maxsize":"1"}`, "{", ""},
		"v2-deprecation":              {"not-yet", "write-only", "write-only-drop-data", "gone", "other"},
		"feature-gates": {"AllAlpha=true", "AllBeta=false", "LeaseCheckpoint=true", "LeaseCheckpointPersist=true", "InitialCorruptCheck=1, CompactHashCheck=f",
			"StopGRPCServiceOnDefrag=T,", "PriorityRequest=true,FastLeaseKeepAlive=false", "TxnModeWriteWithSharedBuffer=false", "Other=true", "LeaseCheckpoint", ""},
		"cert-file": {"$DIR/none", ""}, "key-file": {"$DIR/none", ""}, "trusted-ca-file": {"$DIR/none", ""}, "client-crl-file": {"$DIR/none", ""},
		"peer-cert-allowed-cn": {"a", "a,b"}, "peer-cert-allowed-hostname": {"a"}, "client-cert-allowed-hostname": {"a"},
		"distributed-tracing-service-name": {"a", ""}, "distributed-tracing-instance-id": {"a", ""},
	}
	// Lines of YAML that no flag's value gives.
	yamlOddities = []string{"other: 1", "other: {a: [b]}", "snapshot-cont: 5", "ca-file:", "peer-transport-security: {peer-client-cert-auth: false}",
		"<<: {max-txn-ops: 3}", "x: &x {max-txn-ops: 3}\n<<: [*x]", "max-txn-ops: 200\nmax-txn-ops: 3", "Max-Txn-Ops: 3", "proxy: 'off'", "enable-v2: true",
		"data_dir: /none", "client-transport-security: {cert-flie: a}"}
)

// A startRule is a row of "Starting" in docs/compatibility.md, and the differences that it explains.
type startRule struct{ row, pattern string }

var (
	// Where only Bulkhead starts. These match what etcd says.
	lenientRules = []startRule{
		{"More spellings", `invalid (boolean )?value|cannot unmarshal|UniqueURLs should never fail|unexpected error setting up|undefined auto-compaction-mode`},
		{"More spellings", `error parsing AutoCompactionRetention|unrecognized level|unknown log format|log-outputs|logoutput|invalid auth options|open sink \\"\\"|cipher suite \\"\\"`},
		{"Flags that tune bbolt", `logger|freelist`},
		{"Values that stop or crash etcd", `panic|too many learner members|sampling rate|unsupported value`},
	}
	// Where etcd starts, and Bulkhead does not or acts otherwise. These match a setting.
	strictRules = []startRule{
		{"An unknown or repeated YAML key", `^yaml =(data_dir|client-transport-security)`},
		{"Extremes are lowered", `^\w+ (max-txn-ops|auth-token-ttl|snapshot-[a-z-]+)=18446744073709551615$`},
		{"An advertised URL", `advertise-client-urls=.*:(99999|1\?a)$`},
	}
)

func explains(rules []startRule, text string) bool {
	return slices.ContainsFunc(rules, func(r startRule) bool { return regexp.MustCompile(r.pattern).MatchString(text) })
}

// etcdFlags is etcd's own table of flags, with Go's parsers.
func etcdFlags() *flag.FlagSet {
	set := flag.NewFlagSet("etcd", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	embed.NewConfig().AddFlags(set)
	return set
}

// goValue is what Go's flag package makes of a number, a duration or a boolean. It is nil for text.
func goValue(f *flag.Flag) any {
	if f.Name == "max-concurrent-streams" {
		number, _ := strconv.ParseUint(f.Value.String(), 10, 32)
		return number
	}
	if getter, ok := f.Value.(flag.Getter); ok {
		if _, isText := getter.Get().(string); !isText {
			return getter.Get()
		}
	}
	return nil
}

func allSpellings() map[string][]string {
	spellings := map[string][]string{}
	for name, values := range textSpellings {
		spellings[name] = values
	}
	etcdFlags().VisitAll(func(f *flag.Flag) {
		switch goValue(f).(type) {
		case nil:
		case bool:
			spellings[f.Name] = booleanSpellings
		case time.Duration:
			spellings[f.Name] = durationSpellings
		default:
			spellings[f.Name] = numberSpellings
		}
	})
	// With less or more, etcd neither exits nor serves.
	spellings["max-request-bytes"] = strings.Fields(`1_000 0x7d0 03720 0o3720 0b11111010000 4294967296 -1 1e3 1k`)
	return spellings
}

var sectionedKey = regexp.MustCompile(`^(?:(peer)-)?((?:client-cert-auth|auto-tls|cert-file|key-file|trusted-ca-file|skip-client-san-verification))$`)

// yamlLine writes a setting under its key, or returns nothing if etcd has none for it.
func yamlLine(s setting) string {
	value := s.value
	if _, isText := textSpellings[s.name]; isText {
		value = strconv.Quote(value)
	}
	switch match := sectionedKey.FindStringSubmatch(s.name); {
	case s.name == "":
		return s.value
	case match != nil && match[1] == "peer":
		return "peer-transport-security: {" + match[2] + ": " + value + "}"
	case match != nil:
		return "client-transport-security: {" + match[2] + ": " + value + "}"
	case s.name == "cipher-suites" || s.name == "log-outputs":
		return s.name + ": [" + s.value + "]"
	case regexp.MustCompile(`^(discovery-|socket-|raft-|v2-)|-allowed-|-crl-`).MatchString(s.name):
		return ""
	}
	return s.name + ": " + value
}

// generateSettings picks a few settings for one source. Most of the values are ones that Go parses.
func generateSettings(random *rand.Rand, spellings map[string][]string, names []string) (settings []setting) {
	source := []string{"flag", "variable", "yaml"}[random.IntN(3)]
	if source == "yaml" && random.IntN(3) == 0 {
		return []setting{{source, "", yamlOddities[random.IntN(len(yamlOddities))]}}
	}
	for _, index := range random.Perm(len(names))[:1+random.IntN(6)] {
		s := setting{source: source, name: names[index]}
		for range 1 + 4*min(len(settings), 1) {
			s.value = spellings[s.name][random.IntN(len(spellings[s.name]))]
			if etcdFlags().Set(s.name, s.value) == nil {
				break
			}
		}
		if line := yamlLine(s); source != "yaml" || line != "" && !(strings.Contains(line, "-security") && len(settings) > 0) {
			settings = append(settings, s)
		}
	}
	return settings
}

// A startSite holds the ports that both servers use in turn, since ids come from URLs.
type startSite struct{ client, peer, spare, collector string }

func (site startSite) command(t testing.TB, binary string, settings []setting) *exec.Cmd {
	cmd := exec.Command(binary)
	cmd.Dir, cmd.Env = harness.TempDir(t), harness.Environ()
	name := "m"
	for _, s := range settings {
		if s.name == "name" {
			name = s.value
		}
	}
	all := slices.Clone(settings)
	for key, value := range map[string]string{
		"name": name, "data-dir": "data", "listen-client-urls": site.client, "advertise-client-urls": site.client,
		"listen-peer-urls": site.peer, "initial-advertise-peer-urls": site.peer, "initial-cluster": name + "=" + site.peer,
		"distributed-tracing-address": site.collector,
	} {
		if !slices.ContainsFunc(settings, func(s setting) bool { return s.name == key }) {
			all = append(all, setting{settings[0].source, key, value})
		}
	}
	var lines []string
	for _, s := range all {
		s.value = strings.NewReplacer("$DIR", cmd.Dir, "$URL", site.spare).Replace(s.value)
		switch s.source {
		case "flag":
			cmd.Args = append(cmd.Args, "--"+s.name+"="+s.value)
		case "variable":
			cmd.Env = append(cmd.Env, "ETCD_"+strings.ToUpper(strings.ReplaceAll(s.name, "-", "_"))+"="+s.value)
		default:
			lines = append(lines, yamlLine(s))
		}
	}
	if len(lines) > 0 {
		require.NoError(t, os.WriteFile(cmd.Dir+"/etcd.yaml", []byte(strings.Join(lines, "\n")), 0o600))
		cmd.Args = append(cmd.Args, "--config-file=etcd.yaml")
	}
	return cmd
}

// complaintIn leaves out the lines that only repeat the settings.
func complaintIn(log string) string {
	log, _, _ = strings.Cut(log, "Usage:")
	lines := slices.DeleteFunc(strings.Split(log, "\n"), func(line string) bool {
		return strings.Contains(line, `"level":"info"`) || strings.Contains(line, "\tinfo\t") || strings.HasPrefix(line, "\t")
	})
	return regexp.MustCompile(`"stacktrace":.*`).ReplaceAllString(strings.Join(lines, "\n"), "")
}

// behaviour starts a server, and describes what its settings made of it. It is empty if the server exits.
func (site startSite) behaviour(t testing.TB, binary string, settings []setting) (facts, log string) {
	require.NoError(t, harness.Try(t, func(t testing.TB) {
		server := harness.Spawn(t, "server", site.command(t, binary, settings))
		conn := harness.Dial(t, site.client)
		var list *pb.MemberListResponse
		harness.Eventually(t, "the server to serve or exit", func(ctx context.Context) (err error) {
			if !server.Running() {
				return nil
			}
			conn.ResetConnectBackoff()
			if list, err = pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{Linearizable: true}); err != nil {
				return err
			}
			return expect(true, len(list.Members[0].ClientURLs) > 0)
		})
		if !server.Running() {
			log = complaintIn(server.Log())
			return
		}
		ctx, kv := harness.Context(t), pb.NewKVClient(conn)
		facts = fmt.Sprintln("cluster", list.Header.ClusterId, list.Members[0].ID, list.Members[0].Name, list.Members[0].PeerURLs, list.Members[0].ClientURLs)
		status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		facts += fmt.Sprintln("quota", status.GetDbSizeQuota(), err)
		for _, count := range []int{1, 10, 140} {
			request := &pb.TxnRequest{Compare: slices.Repeat([]*pb.Compare{{Key: []byte("k")}}, count)}
			facts += fmt.Sprintln("compares", count, errorOf(kv.Txn(ctx, request)))
		}
		if quota := status.GetDbSizeQuota(); quota < 0 || quota > 1<<20 { // Sizes are counted differently.
			for _, size := range []int{500, 5000} {
				facts += fmt.Sprintln("put", size, errorOf(kv.Put(ctx, &pb.PutRequest{Key: []byte("k"), Value: make([]byte, size)})))
			}
			lease, err := pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 1})
			facts += fmt.Sprintln("lease", lease.GetTTL(), err)
		}
		reply, _ := tryHTTP(ctx, httpClient, "POST", site.client+"/v3/cluster/member/list", "{}")
		facts += fmt.Sprintln("gateway", reply.status != http.StatusNotFound)
		if !server.Running() {
			facts = ""
		}
	}), "%s with %v", binary, settings)
	return facts, log
}

// misreadValue compares what Bulkhead made of each number, duration and boolean with what Go does.
func (site startSite) misreadValue(t testing.TB, settings []setting) string {
	cmd := site.command(t, harness.ServerBinary(), settings)
	cmd.Args = append(cmd.Args, "--check-config")
	output, err := cmd.CombinedOutput()
	description := string(output)
	if err != nil {
		return description
	}
	for _, s := range settings {
		theirs, ours := etcdFlags(), etcdFlags()
		shown := regexp.MustCompile(`(?m)^--` + s.name + `=(.*)$`).FindStringSubmatch(description)
		if shown == nil || theirs.Set(s.name, s.value) != nil || goValue(theirs.Lookup(s.name)) == nil {
			continue
		}
		want := goValue(theirs.Lookup(s.name))
		// Zero and less mean a default or "never", and the extremes are rounded.
		if duration, ok := want.(time.Duration); ok && (duration < 100*time.Millisecond || duration > 1000*time.Hour) {
			continue
		}
		if number, err := strconv.ParseFloat(fmt.Sprint(want), 64); err == nil && (number <= 0 || number > math.MaxInt32 || s.name == "self-signed-cert-validity" && number > 1000) {
			continue
		}
		if ours.Set(s.name, shown[1]) != nil || goValue(ours.Lookup(s.name)) != want {
			return fmt.Sprintf("%s is %s, not %v", s.name, shown[1], want)
		}
	}
	return ""
}

// difference says which servers started, and how they differ. The second is empty if they do not.
func (site startSite) difference(t testing.TB, settings []setting) (starter, difference string) {
	want, theirLog := site.behaviour(t, harness.ReferenceBinary(), settings)
	got, ourLog := site.behaviour(t, harness.ServerBinary(), settings)
	switch {
	case want == "" && got == "":
		return "", ""
	case want == "":
		return "Bulkhead", "only Bulkhead starts; etcd says: " + theirLog
	case got == "":
		return "etcd", "only etcd starts; Bulkhead says: " + ourLog
	case want != got:
		return "both", "etcd:\n" + want + "Bulkhead:\n" + got
	}
	return "both", site.misreadValue(t, settings)
}

// check fails for a difference that no rule explains, after narrowing it to as few settings as show it.
func (site startSite) check(t *testing.T, settings []setting) (differs bool) {
	if len(settings) == 0 {
		return false
	}
	starter, difference := site.difference(t, settings)
	if difference == "" {
		return false
	}
	if starter == "Bulkhead" && explains(lenientRules, difference) {
		return true
	}
	for i, s := range settings {
		if starter != "Bulkhead" && explains(strictRules, s.String()) {
			site.check(t, slices.Delete(slices.Clone(settings), i, i+1))
			return true
		}
	}
	if half := len(settings) / 2; half > 0 {
		if first, second := site.check(t, settings[:half]), site.check(t, settings[half:]); first || second {
			return true
		}
	}
	t.Errorf("%q: %s", settings, difference)
	return true
}

// Nothing starts here, so every flag can have every spelling that Go takes for it.
func TestStartingTakesEverySpellingOfGos(t *testing.T) {
	t.Parallel()
	site := startSite{harness.URL(t), harness.URL(t), harness.URL(t), harness.Address(t)}
	// Their values depend on other flags', or have bounds in etcd too.
	bounded := []string{"heartbeat-interval", "election-timeout", "compact-hash-check-time", "enable-log-rotation", "peer-auto-tls"}
	for _, source := range []string{"flag", "variable"} {
		for _, spellings := range [][]string{numberSpellings, durationSpellings, booleanSpellings} {
			for _, value := range spellings {
				var settings []setting
				for name, own := range allSpellings() {
					if slices.Equal(own, spellings) && !slices.Contains(bounded, name) && etcdFlags().Set(name, value) == nil {
						settings = append(settings, setting{source, name, value})
					}
				}
				if len(settings) > 0 {
					require.Empty(t, site.misreadValue(t, settings), "%s %s", source, value)
				}
			}
		}
	}
}

func TestStartingWithSettingsThatEtcdLetsPass(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) {
		for _, flags := range [][]string{
			{"--listen-peer-urls=", "--advertise-client-urls="},
			{"--listen-client-urls="},
			{"--initial-cluster=default=http://localhost:2380"},
			{"--peer-cert-allowed-cn=a", "--peer-cert-allowed-hostname=b", "--tls-max-version=TLS1.2", "--cipher-suites=TLS_AES_128_GCM_SHA256"},
			{"--enable-log-rotation", "--log-outputs=file,stderr", `--log-rotation-config-json={"maxage":-1,"other":1}`},
			{"--auto-compaction-mode=revision", "--auto-compaction-retention=5m", "--metrics=other", "--log-level=INFO"},
		} {
			m := lone(t, binary, flags...)
			if flags[0] == "--listen-client-urls=" {
				m.Launch()
				m.WaitForLog("cluster version")
			} else {
				m.Start()
				put(t, m.Client(), "k", "v")
			}
			m.Kill()
		}
	})
}

func TestStartingGenerated(t *testing.T) {
	t.Parallel()
	page := string(must(os.ReadFile(harness.FromRoot("docs/compatibility.md")))(t))
	for _, r := range slices.Concat(lenientRules, strictRules) {
		if !strings.Contains(page, "| "+r.row) {
			t.Errorf("docs/compatibility.md has no row %q", r.row)
		}
	}
	// CI repeats one seed, and a long run takes a fresh one.
	seed := uint64(1)
	if *startCount > 24 || os.Getenv("BULKHEAD_SEED") != "" {
		seed = harness.Seed(t)
	}
	random, spellings := rand.New(rand.NewPCG(seed, 0)), allSpellings()
	var names []string
	for name := range spellings {
		names = append(names, name)
	}
	slices.Sort(names)
	for i := range *startCount {
		settings := generateSettings(random, spellings, names)
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			startSite{harness.URL(t), harness.URL(t), harness.URL(t), harness.Address(t)}.check(t, settings)
		})
	}
}
