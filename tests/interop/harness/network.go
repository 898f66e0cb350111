package harness

import (
	"io"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// CutMode is what a partition does to the connections that cross it.
type CutMode int

const (
	Drop      CutMode = iota // They are closed.
	BlackHole                // They stay open and carry nothing until the partition ends.
	Narrow                   // As BlackHole, but each only from its first large chunk on, as with a wrong MTU.
)

const narrowBytesMax = 1400

// network relays the peer connections of a cluster, so that a test can partition it without privileges.
// Each member advertises a relay's port. The relay knows where a connection goes; where it comes from is
// found in /proc, which works whatever protocol the peers speak.
type network struct {
	t testing.TB

	mu      sync.Mutex
	changed sync.Cond
	mode    CutMode
	cut     func(from, to *Member) bool // Nil when there is no partition.
	members []*Member
	links   map[*link]bool
	origins origins
}

// link is an accepted connection.
type link struct {
	conn     net.Conn
	accepted time.Time
	from, to *Member // The origin is nil until it has been needed and found.
	held     bool
	narrow   bool
}

func newNetwork(t testing.TB) *network {
	n := &network{t: t, links: map[*link]bool{}}
	n.changed.L = &n.mu
	t.Cleanup(func() { n.partition(nil, Drop, nil) })
	return n
}

// startRelay returns a URL whose connections each go to relay, on a goroutine of their own.
func startRelay(t testing.TB, relay func(net.Conn)) string {
	address := Address(t)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(conn)
		}
	}()
	return "http://" + address
}

func (m *Member) dialPeerPort() (net.Conn, error) {
	return net.Dial("tcp", strings.TrimPrefix(HTTPS(m.peerListenURL), "https://"))
}

func (n *network) relay(in net.Conn, to *Member) {
	defer in.Close()
	l := &link{conn: in, accepted: time.Now(), to: to}
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.links, l)
	}()
	if !n.admit(l) {
		return
	}
	out, err := to.dialPeerPort()
	if err != nil {
		return
	}
	go func() {
		io.Copy(out, gate{n, l, in})
		out.Close()
	}()
	io.Copy(in, gate{n, l, out})
}

// gate keeps what it has read, the end of the stream included, for as long as its link is held.
type gate struct {
	network *network
	link    *link
	source  io.Reader
}

func (g gate) Read(buffer []byte) (int, error) {
	count, err := g.source.Read(buffer)
	g.network.mu.Lock()
	defer g.network.mu.Unlock()
	for g.link.held || (g.link.narrow && count > narrowBytesMax) {
		g.network.changed.Wait()
	}
	return count, err
}

func (n *network) admit(l *link) bool {
	n.mu.Lock()
	n.links[l] = true
	n.mu.Unlock()
	return n.enforce(l)
}

func (n *network) partition(members []*Member, mode CutMode, cut func(from, to *Member) bool) {
	n.origins.follow(members)
	n.mu.Lock()
	n.members, n.mode, n.cut = slices.Clone(members), mode, cut
	links := slices.Collect(maps.Keys(n.links))
	n.mu.Unlock()
	for _, l := range links {
		n.enforce(l)
	}
}

// enforce applies the partition to a link, and reports whether it is still open. One of unknown origin is cut
// if any to its member would be.
func (n *network) enforce(l *link) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer n.changed.Broadcast()
	if some, all := n.cutsInto(l.to); some && !all && l.from == nil {
		n.mu.Unlock() // The search is slow, and every link needs the lock to carry anything.
		from := n.origins.find(l.conn, l.accepted)
		n.mu.Lock()
		l.from = from
	}
	some, _ := n.cutsInto(l.to)
	crosses := some && (l.from == nil || n.cut(l.from, l.to))
	l.held = crosses && n.mode == BlackHole
	l.narrow = crosses && n.mode == Narrow
	if crosses && n.mode == Drop {
		l.conn.Close()
		return false
	}
	return true
}

// cutsInto says whether some, and whether all, of the other members are kept from dialling this one.
func (n *network) cutsInto(to *Member) (some, all bool) {
	all = true
	for _, from := range n.members {
		if from != to {
			some, all = some || n.cut(from, to), all && n.cut(from, to)
		}
	}
	return some, all
}
