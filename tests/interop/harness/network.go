package harness

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// CutMode is what a partition does to the connections that cross it.
type CutMode int

const (
	Drop      CutMode = iota // They are closed.
	BlackHole                // They stay open and carry nothing until the partition ends.
)

// network relays the peer connections of a cluster, so that a test can partition it without privileges.
// Each member advertises a relay's port. The relay knows where a connection goes; where it comes from is
// found in /proc, which works whatever protocol the peers speak.
type network struct {
	t testing.TB

	mu      sync.Mutex
	changed sync.Cond
	mode    CutMode
	cut     func(from, to *Member) bool // Nil when there is no partition.
	pids    map[*Member][]int
	links   map[*link]bool
}

// link is an accepted connection.
type link struct {
	conn     net.Conn
	from, to *Member // The origin is nil until it has been needed and found.
	held     bool
}

func newNetwork(t testing.TB) *network {
	n := &network{t: t, links: map[*link]bool{}}
	n.changed.L = &n.mu
	t.Cleanup(func() { n.partition(nil, Drop, nil) })
	return n
}

// relayTo returns a URL that leads to the member's peer port.
func (n *network) relayTo(m *Member) string {
	address := Address(n.t)
	listener, err := net.Listen("tcp", address)
	if err != nil {
		n.t.Fatal(err)
	}
	n.t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go n.relay(conn, m)
		}
	}()
	return "http://" + address
}

func (n *network) relay(in net.Conn, to *Member) {
	defer in.Close()
	l := &link{conn: in, to: to}
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.links, l)
	}()
	if !n.admit(l) {
		return
	}
	out, err := net.Dial("tcp", strings.TrimPrefix(to.peerListenURL, "http://"))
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
	for g.link.held {
		g.network.changed.Wait()
	}
	return count, err
}

func (n *network) admit(l *link) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.links[l] = true
	return n.enforce(l)
}

func (n *network) partition(members []*Member, mode CutMode, cut func(from, to *Member) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.mode, n.cut, n.pids = mode, cut, map[*Member][]int{}
	for _, m := range members {
		n.pids[m] = m.Pids()
	}
	for l := range n.links {
		n.enforce(l)
	}
	n.changed.Broadcast()
}

// enforce applies the partition to a link, and reports whether it is still open.
func (n *network) enforce(l *link) bool {
	crosses := n.crosses(l)
	l.held = crosses && n.mode == BlackHole
	if crosses && n.mode == Drop {
		l.conn.Close()
		return false
	}
	return true
}

// crosses reports whether a link crosses the partition. One of unknown origin does if any to its member would.
func (n *network) crosses(l *link) bool {
	some, all := false, true
	for from := range n.pids {
		if from != l.to {
			some, all = some || n.cut(from, l.to), all && n.cut(from, l.to)
		}
	}
	if !some || all {
		return some
	}
	if l.from == nil {
		l.from = n.origin(l.conn)
	}
	return l.from == nil || n.cut(l.from, l.to)
}

func (n *network) origin(conn net.Conn) *Member {
	socket := dialingSocket(conn)
	if socket == "" {
		return nil
	}
	for m, pids := range n.pids {
		if holds(pids, socket) {
			return m
		}
	}
	// A member may have restarted one of its processes.
	for m, pids := range n.pids {
		if len(pids) > 0 {
			if n.pids[m] = processTree(pids[0]); holds(n.pids[m], socket) {
				return m
			}
		}
	}
	return nil
}

func holds(pids []int, socket string) bool {
	for _, pid := range pids {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == socket {
				return true
			}
		}
	}
	return false
}

// dialingSocket names the other end of an accepted loopback connection as /proc/PID/fd does, or is empty.
func dialingSocket(conn net.Conn) string {
	local := fmt.Sprintf(":%04X", conn.RemoteAddr().(*net.TCPAddr).Port)
	remote := fmt.Sprintf(":%04X", conn.LocalAddr().(*net.TCPAddr).Port)
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if !strings.Contains(line, local) {
				continue
			}
			fields := strings.Fields(line)
			if len(fields) > 9 && strings.HasSuffix(fields[1], local) && strings.HasSuffix(fields[2], remote) && fields[9] != "0" {
				return "socket:[" + fields[9] + "]"
			}
		}
	}
	return ""
}
