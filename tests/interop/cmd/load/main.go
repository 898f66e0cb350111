// Command load makes the requests of scripts/bench, through etcd's official Go client, and checks the answers.
//
// Its put, range and watch take bulkhead-bench's flags, since the Go client batches and pings differently from
// gRPC C++. Its other commands are the steps of the other workloads. All print bulkhead-bench's JSON.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// A run ends once nothing has been answered for this long.
const stallTimeout = 30 * time.Second

type command func(options, []*clientv3.Client) (report, error)

var commands = map[string]command{
	"put":           crowd,
	"range":         crowd,
	"steady":        steady,
	"fill":          fill,
	"scan":          scan,
	"defrag":        defrag,
	"watch":         watch,
	"watch-members": watchMembers,
	"idle-watchers": idleWatchers,
	"list":          list,
	"first-read":    firstRead,
	"leases":        leases,
	"seed-objects":  seedObjects,
	"kubernetes":    kubernetes,
	"grow":          grow,
	"sample":        sample,
	"overwrite":     overwrite,
	"first-pages":   firstPages,
	"pages":         pages,
	"versions":      versions,
	"quiet":         quiet,
	"repeat":        repeat,
	"replay":        replay,
	"churn":         churn,
	"hash-kv":       once(hashKV),
	"snapshot":      once(snapshot),
	"delete-all":    once(deleteAll),
}

var usage = "usage: load COMMAND [FLAG...], or load range KEY [FLAG...]\ncommands: " +
	strings.Join(slices.Sorted(maps.Keys(commands)), " ")

type options struct {
	haste                                                 uint
	command, key, endpoints, consistency                  string
	conns, clients, total, keySize, valSize, keySpaceSize int
	sequentialKeys, targetLeader, balance                 bool

	readyFile                       string
	retryAfter                      time.Duration
	warmUp, passes, scans, pageSize int
	singles, ttl                    int

	holdFile                               string
	streams, watchesPerStream, watchedKeys int
	rate                                   int
	prefix                                 bool

	duration          time.Duration
	firstPage         int
	revision, version int64

	keyPrefix, request string
	span, idleWatchers int
}

func parseOptions(args []string) (options, error) {
	var o options
	switch {
	case len(args) >= 1 && args[0] != "range" && commands[args[0]] != nil:
		o.command, args = args[0], args[1:]
	case len(args) >= 2 && args[0] == "range":
		o.command, o.key, args = args[0], args[1], args[2:]
	default:
		return o, errors.New(usage)
	}
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	flags.StringVar(&o.endpoints, "endpoints", "127.0.0.1:2379", "members, separated by commas")
	flags.IntVar(&o.conns, "conns", 1, "connections, spread over the members")
	flags.IntVar(&o.clients, "clients", 1, "clients, spread over the connections")
	flags.IntVar(&o.total, "total", 10000, "number of requests")
	flags.IntVar(&o.keySize, "key-size", 8, "bytes in a key")
	flags.IntVar(&o.valSize, "val-size", 8, "bytes in a value")
	flags.IntVar(&o.keySpaceSize, "key-space-size", 1, "number of different keys")
	flags.BoolVar(&o.sequentialKeys, "sequential-keys", false, "take keys in order, not at random")
	flags.BoolVar(&o.targetLeader, "target-leader", false, "connect to the leader only")
	flags.BoolVar(&o.balance, "balance", false, "give each connection all the endpoints")
	flags.StringVar(&o.consistency, "consistency", "l", "l for linearizable, s for serializable")
	flags.StringVar(&o.readyFile, "ready-file", "", "steady, quiet, first-read, idle-watchers: a file to make once measuring has begun")
	flags.IntVar(&o.warmUp, "warm-up", 20, "steady: puts before measuring begins")
	flags.DurationVar(&o.retryAfter, "retry-after", stallTimeout, "steady: time from one attempt at a put to the next")
	flags.IntVar(&o.passes, "passes", 1, "fill, scan: how many times each key is written")
	flags.IntVar(&o.scans, "scans", 1, "scan: how many times each client reads every key")
	flags.IntVar(&o.pageSize, "page-size", 0, "scan, list: keys in one Range; 0 for all")
	flags.IntVar(&o.singles, "singles", 0, "fill: how many of the last keys get a transaction each")
	flags.IntVar(&o.ttl, "ttl", 8, "leases, quiet: seconds that a lease lasts")
	flags.IntVar(&o.total, "put-total", o.total, "watch: number of puts")
	flags.IntVar(&o.streams, "streams", 10, "watch: streams, spread over the connections")
	flags.IntVar(&o.watchesPerStream, "watch-per-stream", 100, "watch: watches on each stream")
	flags.IntVar(&o.watchedKeys, "watched-key-total", 1, "watch: keys, which watches and puts take in turn")
	flags.BoolVar(&o.prefix, "prefix", false, "watch: watch each key as a prefix, and put new keys under it; replay: watch all keys")
	flags.StringVar(&o.holdFile, "hold-file", "", "watch: a file to make once the watches exist; the puts wait until it is removed")
	flags.Func("certs", "a folder with ca.crt, client.crt and client.key, for https endpoints", loadCertificates)
	flags.DurationVar(&o.duration, "duration", 30*time.Second, "kubernetes, repeat, churn: how long to run")
	flags.UintVar(&o.haste, "haste", 1, "kubernetes: how many times the usual rate of small requests")
	flags.IntVar(&o.firstPage, "first-page", 0, "pages: where to begin, from 0")
	flags.Int64Var(&o.revision, "revision", 0, "pages, versions, repeat, hash-kv: the revision to read at; 0 for the newest")
	flags.StringVar(&o.key, "key", o.key, "versions: the key to read")
	flags.Int64Var(&o.version, "version", 1, "versions: the version that the key must have")
	flags.IntVar(&o.rate, "rate", 500, "watch-members: puts a second")
	flags.StringVar(&o.keyPrefix, "key-prefix", "bulk/", "fill, and the commands that read its keys: what the keys begin with")
	flags.StringVar(&o.request, "request", "values", "repeat: one of "+strings.Join(slices.Sorted(maps.Keys(windowRequests)), ", "))
	flags.IntVar(&o.span, "span", 100, "repeat, churn: keys that one request covers")
	flags.IntVar(&o.idleWatchers, "idle-watchers", 0, "quiet: range watchers that no put concerns")
	output := flags.String("output", "json", "form of the report; only json")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, errors.New(usage)
	case *output != "json":
		return o, errors.New("--output must be json")
	case o.consistency != "l" && o.consistency != "s":
		return o, errors.New("--consistency must be l or s")
	case min(o.conns, o.clients, o.total, o.keySize, o.keySpaceSize, o.passes, o.scans) < 1 ||
		min(o.ttl, o.streams, o.watchesPerStream, o.watchedKeys, o.rate, o.span) < 1 ||
		min(o.valSize, o.warmUp, o.pageSize, o.singles, o.idleWatchers) < 0 || min(o.retryAfter, o.duration) <= 0:
		return o, errors.New("counts and sizes must be positive")
	case len(strconv.FormatInt(int64(o.keySpaceSize-1), 16)) > o.keySize:
		return o, errors.New("--key-size is too small for --key-space-size")
	case o.watchedKeys > o.keySpaceSize:
		return o, errors.New("--key-space-size must be at least --watched-key-total")
	}
	return o, nil
}

// dial returns a client with one connection, and what its member says of itself.
func dial(endpoint string) (*clientv3.Client, *clientv3.StatusResponse, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, TLS: clientTLS, Logger: zap.NewNop()})
	if err != nil {
		return nil, nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), stallTimeout)
	defer cancel()
	status, err := statusOf(ctx, client)
	if err != nil {
		return nil, nil, fmt.Errorf("connecting to %s: %w", endpoint, err)
	}
	return client, status, nil
}

// statusOf uses the client's connection. The client's own Status would open a second one, and leave the first cold.
func statusOf(ctx context.Context, client *clientv3.Client) (*clientv3.StatusResponse, error) {
	status, err := clientv3.RetryMaintenanceClient(client, client.ActiveConnection()).
		Status(ctx, &etcdserverpb.StatusRequest{})
	return (*clientv3.StatusResponse)(status), err
}

func findLeader(endpoints []string) (string, error) {
	for _, endpoint := range endpoints {
		client, status, err := dial(endpoint)
		if err != nil {
			return "", err
		}
		client.Close()
		if status.Leader == status.Header.MemberId {
			return endpoint, nil
		}
	}
	return "", errors.New("none of --endpoints is the leader")
}

func connect(o options) ([]*clientv3.Client, error) {
	endpoints := strings.Split(o.endpoints, ",")
	if o.targetLeader {
		leader, err := findLeader(endpoints)
		if err != nil {
			return nil, err
		}
		endpoints = []string{leader}
	}
	conns := make([]*clientv3.Client, o.conns)
	for i := range conns {
		var err error
		if conns[i], _, err = dial(endpoints[i%len(endpoints)]); err != nil {
			return nil, err
		}
		if o.balance {
			conns[i].SetEndpoints(endpoints...)
		}
	}
	return conns, nil
}

// A script makes one client's request of the given number, checks it, and says how long it took.
type script func(ctx context.Context, index int) (time.Duration, error)

func newRandomBytes() *rand.ChaCha8 {
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(rand.Uint32())
	}
	return rand.NewChaCha8(seed)
}

func putScript(o options, client *clientv3.Client) script {
	random := newRandomBytes()
	buffer := make([]byte, o.valSize)
	var revision int64
	return func(ctx context.Context, index int) (time.Duration, error) {
		if !o.sequentialKeys {
			index = rand.Int()
		}
		random.Read(buffer)
		key, value := fmt.Sprintf("%0*x", o.keySize, index%o.keySpaceSize), string(buffer)
		began := time.Now()
		response, err := client.Put(ctx, key, value)
		took := time.Since(began)
		if err != nil {
			return 0, err
		}
		if response.Header.GetRevision() <= revision {
			return 0, errors.New("wrong answer: a write did not get a new revision")
		}
		revision = response.Header.Revision
		return took, nil
	}
}

// rangeScript expects the key to keep the value that it had at first.
func rangeScript(o options, client *clientv3.Client, first *clientv3.GetResponse) script {
	var flags []clientv3.OpOption
	if o.consistency == "s" {
		flags = append(flags, clientv3.WithSerializable())
	}
	return func(ctx context.Context, _ int) (time.Duration, error) {
		began := time.Now()
		response, err := client.Get(ctx, o.key, flags...)
		took := time.Since(began)
		if err != nil {
			return 0, err
		}
		if len(response.Kvs) != 1 || string(response.Kvs[0].Key) != o.key ||
			!bytes.Equal(response.Kvs[0].Value, first.Kvs[0].Value) {
			return 0, errors.New("wrong answer: not the key's value")
		}
		return took, nil
	}
}

func makeScripts(o options, conns []*clientv3.Client) ([]script, error) {
	newScript := func(client *clientv3.Client) script { return putScript(o, client) }
	if o.command == "range" {
		ctx, cancel := context.WithTimeout(context.Background(), stallTimeout)
		defer cancel()
		first, err := conns[0].Get(ctx, o.key)
		if err != nil {
			return nil, fmt.Errorf("reading once: %w", err)
		}
		if len(first.Kvs) != 1 {
			return nil, fmt.Errorf("there is no key %q", o.key)
		}
		newScript = func(client *clientv3.Client) script { return rangeScript(o, client, first) }
	}
	scripts := make([]script, o.clients)
	for i := range scripts {
		scripts[i] = newScript(conns[i%len(conns)])
	}
	return scripts, nil
}

// cancelOnStall stands in for deadlines on the requests, which would cost the server something.
func cancelOnStall(taken *atomic.Int64, cancel func()) {
	for seen := int64(-1); seen != taken.Load(); time.Sleep(stallTimeout) {
		seen = taken.Load()
	}
	cancel()
}

func drive(scripts []script, total int) series {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var taken atomic.Int64
	go cancelOnStall(&taken, cancel)

	latencies := make([]time.Duration, total)
	failures := make([]error, total)
	var group sync.WaitGroup
	began := time.Now()
	for _, request := range scripts {
		group.Go(func() {
			for i := int(taken.Add(1)) - 1; i < total; i = int(taken.Add(1)) - 1 {
				latencies[i], failures[i] = request(ctx, i)
			}
		})
	}
	group.Wait()
	return summarise(latencies, failures, time.Since(began))
}

func crowd(o options, conns []*clientv3.Client) (report, error) {
	scripts, err := makeScripts(o, conns)
	if err != nil {
		return report{}, err
	}
	return newReport(o.command, drive(scripts, o.total)), nil
}

// touch makes the file that a flag names, if it names one.
func touch(path string) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, nil, 0o644)
}

func exitOn(err error, status int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "load:", err)
		os.Exit(status)
	}
}

func main() {
	o, err := parseOptions(os.Args[1:])
	exitOn(err, 2)
	var conns []*clientv3.Client
	if o.command != "first-read" { // Its member is not up yet.
		conns, err = connect(o)
		exitOn(err, 1)
	}
	outcome, err := commands[o.command](o, conns)
	exitOn(err, 1)
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	exitOn(encoder.Encode(outcome), 1)
	if !outcome.OK {
		os.Exit(1)
	}
}
