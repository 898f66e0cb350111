package harness

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"
)

// Members that are cut off dial again and again, so one survey of /proc serves all who were waiting for it.
const surveyPause = 150 * time.Millisecond

// origins finds out which member made a loopback connection.
type origins struct {
	mu       sync.Mutex
	roots    map[*Member]int // Each member's first process.
	surveyed time.Time       // When the last survey began.
	next     time.Time
	owners   map[route]*Member
}

// route is the ports of a connection, from the dialling end, as /proc/net/tcp writes them.
type route struct{ local, remote string }

// follow names the members that find may answer with. It is for the test's own goroutine.
func (o *origins) follow(members []*Member) {
	roots := map[*Member]int{}
	for _, m := range members {
		if m.up() {
			roots[m] = m.cmd.Process.Pid
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.roots, o.surveyed = roots, time.Time{}
}

// find returns nil if no member holds the other end.
func (o *origins) find(conn net.Conn, accepted time.Time) *Member {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.surveyed.After(accepted) {
		time.Sleep(time.Until(o.next))
		o.surveyed = time.Now()
		o.survey()
		o.next = time.Now().Add(surveyPause)
	}
	port := func(address net.Addr) string { return fmt.Sprintf("%04X", address.(*net.TCPAddr).Port) }
	return o.owners[route{port(conn.RemoteAddr()), port(conn.LocalAddr())}]
}

func (o *origins) survey() {
	holders, children := map[string]*Member{}, allChildren()
	for m, root := range o.roots {
		for _, pid := range treeOf(root, children) {
			descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
			for _, descriptor := range descriptors {
				target, _ := os.Readlink(descriptor)
				holders[target] = m
			}
		}
	}
	o.owners = map[route]*Member{}
	port := func(address string) string { return address[strings.IndexByte(address, ':')+1:] }
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(table)
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) > 9 {
				if m := holders["socket:["+fields[9]+"]"]; m != nil {
					o.owners[route{port(fields[1]), port(fields[2])}] = m
				}
			}
		}
	}
}
