package harness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// Token is the --initial-cluster-token of every cluster.
const Token = "interop"

// Config describes a cluster.
type Config struct {
	Size          int
	Flags         []string // For every member; see Member.Flags.
	Binary        string   // ServerBinary if empty.
	Env           []string // Added to the environment.
	Partitionable bool     // Peer traffic goes through relays, so that Isolate works.
	CA            *CA      // Mutual TLS on both ports, with certificates from this authority. Clients are "root".
	AutoTLS       bool     // TLS on both ports, with self-signed certificates.

	RoundTrip time.Duration // Peer traffic goes through relays that add this round trip. Not with Partitionable.
}

// Cluster is a set of members. Like Member, it is for use by the test's own goroutine.
type Cluster struct {
	Members []*Member

	t       testing.TB
	config  Config
	network *network
	created int
}

// Start runs a cluster of the server under test.
func Start(t testing.TB, size int, flags ...string) *Cluster {
	t.Helper()
	return New(t, Config{Size: size, Flags: flags}).Start()
}

// Single runs a one-member cluster of the server under test.
func Single(t testing.TB, flags ...string) *Member {
	t.Helper()
	return Start(t, 1, flags...).Members[0]
}

// New prepares a cluster without starting it.
func New(t testing.TB, config Config) *Cluster {
	t.Helper()
	if config.Binary == "" {
		config.Binary = ServerBinary()
	}
	c := &Cluster{t: t, config: config}
	if config.Partitionable {
		c.network = newNetwork(t)
	}
	for range config.Size {
		c.Members = append(c.Members, c.NewMember())
	}
	for _, m := range c.Members {
		m.initial = c.InitialFlags("new")
	}
	return c
}

// NewMember reserves a name, ports and a directory for a member that is not yet part of the cluster.
func (c *Cluster) NewMember() *Member {
	c.t.Helper()
	c.created++
	m := &Member{
		Name:          fmt.Sprintf("m%d", c.created),
		Binary:        c.config.Binary,
		DataDir:       filepath.Join(TempDir(c.t), "data"),
		ClientURL:     URL(c.t),
		Flags:         slices.Clone(c.config.Flags),
		Env:           slices.Clone(c.config.Env),
		t:             c.t,
		peerListenURL: URL(c.t),
	}
	m.PeerURL = m.peerListenURL
	if c.network != nil {
		m.PeerURL = startRelay(c.t, func(conn net.Conn) { c.network.relay(conn, m) })
	} else if c.config.RoundTrip > 0 {
		m.PeerURL = startRelay(c.t, func(conn net.Conn) { relayDistantly(conn, m, c.config.RoundTrip) })
	}
	m.secure(c.config)
	return m
}

// InitialFlags are the --initial-cluster* flags for the present members.
func (c *Cluster) InitialFlags(state string) []string {
	var peers []string
	for _, m := range c.Members {
		peers = append(peers, m.Name+"="+m.PeerURL)
	}
	return []string{
		"--initial-cluster=" + strings.Join(peers, ","),
		"--initial-cluster-state=" + state,
		"--initial-cluster-token=" + Token,
	}
}

// Start starts the members that are down and waits until all agree on a leader.
func (c *Cluster) Start() *Cluster {
	c.t.Helper()
	down := slices.DeleteFunc(slices.Clone(c.Members), (*Member).up)
	for _, m := range down {
		m.Launch()
	}
	for _, m := range down {
		m.WaitReady()
	}
	c.Leader()
	return c
}

func (m *Member) up() bool { return m.Process != nil && m.Running() }

// Kill is kill -9 of every member at the same moment.
func (c *Cluster) Kill() {
	for _, m := range c.Members {
		m.Pause()
	}
	for _, m := range c.Members {
		m.Kill()
	}
}

// ClientURLs lists those of all the members.
func (c *Cluster) ClientURLs() []string { return clientURLs(c.Members) }

func clientURLs(members []*Member) (urls []string) {
	for _, m := range members {
		urls = append(urls, m.ClientURL)
	}
	return urls
}

// Client returns an official client for all the members.
func (c *Cluster) Client() *clientv3.Client { return ClientOf(c.t, c.Members...) }

// ClientOf returns an official client for some members.
func ClientOf(t testing.TB, members ...*Member) *clientv3.Client {
	return NewClient(t, clientURLs(members)...)
}

// Others lists the running members, apart from the given ones.
func (c *Cluster) Others(except ...*Member) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *Member) bool {
		return !m.up() || slices.Contains(except, m)
	})
}

// Leader waits until the running members, apart from the given ones, agree that one of them leads.
func (c *Cluster) Leader(except ...*Member) (leader *Member) {
	c.t.Helper()
	Eventually(c.t, "a leader", func(ctx context.Context) error {
		leader = nil
		named := map[uint64]bool{}
		for _, m := range c.Others(except...) {
			status, err := m.tryStatus(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
			named[status.Leader] = true
			if status.Leader == status.Header.MemberId {
				leader = m
			}
		}
		if leader == nil || len(named) != 1 {
			return fmt.Errorf("the members name %x", slices.Sorted(maps.Keys(named)))
		}
		return nil
	})
	return leader
}

// Follower returns a running member that does not lead.
func (c *Cluster) Follower() *Member {
	c.t.Helper()
	return c.Others(c.Leader())[0]
}

// Announce adds a new member to the cluster's configuration, ready to be started, and returns it with its id.
// It retries, because the strict check refuses for some seconds after any member has connected.
func (c *Cluster) Announce(learner bool) (m *Member, id uint64) {
	c.t.Helper()
	m = c.NewMember()
	request := &pb.MemberAddRequest{PeerURLs: []string{m.PeerURL}, IsLearner: learner}
	Eventually(c.t, "MemberAdd", func(ctx context.Context) error {
		api := pb.NewClusterClient(c.Leader().Conn())
		list, err := api.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		// An attempt that timed out may have gone through.
		for _, listed := range list.GetMembers() {
			if slices.Equal(listed.PeerURLs, request.PeerURLs) {
				id = listed.ID
				return nil
			}
		}
		if err != nil {
			return err
		}
		added, err := api.MemberAdd(ctx, request)
		id = added.GetMember().GetID()
		return err
	})
	c.waitListed(id, true)
	c.Members = append(c.Members, m)
	m.initial = c.InitialFlags("existing")
	return m, id
}

// Grow announces a member and starts it.
func (c *Cluster) Grow(learner bool) *Member {
	c.t.Helper()
	m, _ := c.Announce(learner)
	m.Start()
	return m
}

// Remove takes the member with this id out of the configuration, through another member.
func (c *Cluster) Remove(m *Member, id uint64) {
	c.t.Helper()
	m.ExpectExit()
	c.Forget(m)
	api := pb.NewClusterClient(c.Others()[0].Conn())
	Eventually(c.t, "MemberRemove", func(ctx context.Context) error {
		_, err := api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id})
		if err != nil && errors.Is(checkListed(ctx, c.Others()[0].Conn(), id, true), errListing) {
			return nil // An attempt that timed out went through.
		}
		return err
	})
	c.waitListed(id, false)
}

// Forget drops a member from Members without telling the cluster.
func (c *Cluster) Forget(m *Member) {
	c.Members = slices.DeleteFunc(slices.Clone(c.Members), func(other *Member) bool { return other == m })
}

// waitListed waits until every running member has applied a change, since a joiner may ask any of them.
func (c *Cluster) waitListed(id uint64, want bool) {
	c.t.Helper()
	for _, m := range c.Others() {
		if m.Status().IsLearner {
			continue
		}
		Eventually(c.t, m.Name+" to learn of the change", func(ctx context.Context) error {
			return checkListed(ctx, m.Conn(), id, want)
		})
	}
}

var errListing = errors.New("the member list is not as expected")

func checkListed(ctx context.Context, conn *grpc.ClientConn, id uint64, want bool) error {
	list, err := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
	if err == nil && slices.ContainsFunc(list.Members, func(m *pb.Member) bool { return m.ID == id }) != want {
		return errListing
	}
	return err
}

// Converge waits until the running members are at one revision, and requires equal hashes there.
// Writes must have stopped.
func (c *Cluster) Converge() {
	c.t.Helper()
	Eventually(c.t, "the members to hold the same data", func(ctx context.Context) error {
		seen := map[string][]string{}
		for _, m := range c.Others() {
			hash, err := pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{})
			if err != nil {
				return fmt.Errorf("%s: %w", m.Name, err)
			}
			// etcd 3.5 has only the header's revision.
			revision := cmp.Or(hash.HashRevision, hash.Header.Revision)
			state := fmt.Sprintf("revision %d, compacted %d, hash %d", revision, hash.CompactRevision, hash.Hash)
			seen[state] = append(seen[state], m.Name)
		}
		if len(seen) != 1 {
			return fmt.Errorf("%v", seen)
		}
		return nil
	})
}

// Isolate cuts one member off from its peers, in both directions. Clients still reach it.
func (c *Cluster) Isolate(m *Member) {
	c.Partition(Drop, func(from, to *Member) bool { return from == m || to == m })
}

// Partition cuts the connections for which cut is true, where from is the member that dials. It replaces any
// earlier partition.
func (c *Cluster) Partition(mode CutMode, cut func(from, to *Member) bool) {
	c.network.partition(c.Members, mode, cut)
}

// Heal undoes Isolate and Partition.
func (c *Cluster) Heal() { c.network.partition(nil, Drop, nil) }
