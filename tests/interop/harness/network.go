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

// network relays the peer connections of a cluster, so that a test can partition it without privileges.
// Each member advertises a relay's port. The relay knows where a connection goes; where it comes from is
// found in /proc, which works whatever protocol the peers speak.
type network struct {
	t testing.TB

	mu           sync.Mutex
	isolated     *Member
	isolatedPids []int
	links        map[net.Conn]*Member // Accepted connections and their destinations.
}

func newNetwork(t testing.TB) *network { return &network{t: t, links: map[net.Conn]*Member{}} }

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
	if !n.admit(in, to) {
		return
	}
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.links, in)
	}()
	out, err := net.Dial("tcp", strings.TrimPrefix(to.peerListenURL, "http://"))
	if err != nil {
		return
	}
	go func() {
		io.Copy(out, in)
		out.Close()
	}()
	io.Copy(in, out)
}

func (n *network) admit(conn net.Conn, to *Member) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.crosses(conn, to) {
		return false
	}
	n.links[conn] = to
	return true
}

func (n *network) isolate(m *Member) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.isolated = m; m == nil {
		return
	}
	n.isolatedPids = m.Pids()
	for conn, to := range n.links {
		if n.crosses(conn, to) {
			conn.Close()
		}
	}
}

// crosses reports whether a connection crosses the partition. One of unknown origin is taken to.
func (n *network) crosses(conn net.Conn, to *Member) bool {
	if n.isolated == nil {
		return false
	}
	if to == n.isolated {
		return true
	}
	socket := dialingSocket(conn)
	for _, pid := range n.isolatedPids {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); target == socket {
				return true
			}
		}
	}
	// Looked up again, since the owner may have closed it while its descriptors were being read.
	return socket == "" || dialingSocket(conn) == ""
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
