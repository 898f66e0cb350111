package wide

// The scripts that open a connection for each operation, fetch a page, or run the command-line client.

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"net/http"
	"os/exec"
	"strings"

	"bulkhead/tests/interop/harness"
)

// connectAndGet reads a key on a new connection. With TLS that is a full handshake, as no session is kept.
func connectAndGet(r *run) {
	key := r.fillForReads(1)
	r.measure(func(c *client, i int) {
		if conn, ok := c.conn.(*jsonConn); ok {
			conn.transport.CloseIdleConnections()
		} else {
			official := r.dial(c.url)
			defer official.Close()
			c.conn = official.ActiveConnection()
		}
		r.expectKey(c, key(i))
	})
}

// page makes a script that fetches an HTTP path, which must contain some text. It needs a route with JSON.
func page(path, text string) func(*run) {
	return func(r *run) {
		r.measure(func(c *client, _ int) {
			body := readAndClose(must(c.conn.(*jsonConn).send(c.ctx, http.MethodGet, path, nil)))
			expect(bytes.Contains(body, []byte(text)), "the text of "+path)
		})
	}
}

// ctl runs the server's own command-line client, and returns what it printed.
func (r *run) ctl(c *client, args ...string) string {
	cmd := exec.CommandContext(c.ctx, r.Ctl, append([]string{"--endpoints=" + c.url}, args...)...)
	cmd.Env = harness.Environ()
	output, err := cmd.CombinedOutput()
	if err != nil {
		check(fmt.Errorf("%s %s: %w: %s", r.Ctl, args[0], err, output))
	}
	c.toolCPU += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	return string(output)
}

// command makes a script that runs a command whose output must contain some text.
func command(line, text string) func(*run) {
	return func(r *run) {
		r.measure(func(c *client, _ int) {
			expect(strings.Contains(r.ctl(c, strings.Fields(line)...), text), "the output of "+line)
		})
	}
}

func ctlPut(r *run) {
	keys := r.visit(r.total)
	r.measure(func(c *client, i int) {
		text := hex.EncodeToString(r.value(i))[:r.valueBytes]
		expect(r.ctl(c, "put", string(r.key(keys[i])), text) == "OK\n", "the output of put")
	})
	r.expectCount(r.total)
}

func ctlGet(keys band) func(*run) {
	return func(r *run) {
		span := r.pick("keys", keys)
		first := r.fillForReads(span)
		r.measure(func(c *client, i int) {
			output := r.ctl(c, "get", string(r.key(first(i))), string(r.key(first(i)+span)))
			c.offTheClock(func() {
				var want []byte
				for n := first(i); n < first(i)+span; n++ {
					want = fmt.Appendf(want, "%s\n%s\n", r.key(n), r.value(n))
				}
				expect(output == string(want), "the output of get")
			})
		})
	}
}

func ctlDelete(r *run) {
	keys := r.visit(r.total)
	r.fill(r.total)
	r.measure(func(c *client, i int) { expect(r.ctl(c, "del", string(r.key(keys[i]))) == "1\n", "the output of del") })
	r.expectCount(0)
}

func ctlSnapshot(r *run) {
	file := harness.TempDir(r.t) + "/snapshot"
	r.measure(func(c *client, _ int) {
		expect(strings.Contains(r.ctl(c, "snapshot", "save", file), "Snapshot saved at"), "the output of snapshot save")
	})
}
