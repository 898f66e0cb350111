package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
)

const firstPort, lastPort = 10000, 65535

// Port reserves a TCP port until the test ends, whether or not a server is listening on it meanwhile.
// It lies outside the kernel's ephemeral range, so no outgoing connection can take it, and an abstract
// Unix socket named after it keeps other tests and other runs of this suite away.
func Port(t testing.TB) int {
	t.Helper()
	ephemeralLow, ephemeralHigh := 32768, 60999
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		fmt.Sscan(string(text), &ephemeralLow, &ephemeralHigh)
	}
	for range 10000 {
		port := firstPort + rand.IntN(lastPort-firstPort+1)
		if ephemeralLow <= port && port <= ephemeralHigh {
			continue
		}
		claim, err := net.Listen("unix", fmt.Sprintf("@bulkhead-test-port-%d", port))
		if err != nil {
			continue
		}
		if !bindable(port) {
			claim.Close()
			continue
		}
		t.Cleanup(func() { claim.Close() })
		return port
	}
	t.Fatalf("no free port outside the ephemeral range %d-%d", ephemeralLow, ephemeralHigh)
	return 0
}

func bindable(port int) bool {
	// A process started meanwhile would hold a copy of the socket until it called exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	return err == nil && listener.Close() == nil
}

// Address reserves a port and returns it as 127.0.0.1:port.
func Address(t testing.TB) string { return fmt.Sprintf("127.0.0.1:%d", Port(t)) }

// URL reserves a port and returns it as http://127.0.0.1:port.
func URL(t testing.TB) string { return "http://" + Address(t) }
