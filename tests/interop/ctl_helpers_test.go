package interop

import (
	"bytes"
	"context"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// commandLine runs etcdctl or bulkheadctl with some flags before the test's own.
type commandLine struct {
	t       *testing.T
	program string
	flags   []string
	env     []string
	input   string
}

type commandOutcome struct {
	stdout, stderr string
	code           int
}

// ctlAt has limits that a loaded machine does not reach.
func ctlAt(t *testing.T, endpoints ...string) commandLine {
	return commandLine{t: t, program: harness.CtlBinary(), flags: []string{
		"--endpoints=" + strings.Join(endpoints, ","), "--dial-timeout=60s", "--command-timeout=60s"}}
}

func (c commandLine) with(flags ...string) commandLine {
	c.flags = append(c.flags[:len(c.flags):len(c.flags)], flags...)
	return c
}

func (c commandLine) command(ctx context.Context, words []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.program, c.with(words...).flags...)
	cmd.Env = append(harness.Environ(), c.env...)
	return cmd
}

func (c commandLine) run(words ...string) commandOutcome {
	c.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := c.command(harness.Context(c.t), words)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.input), &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		c.t.Fatal(err)
	}
	return commandOutcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func (c commandLine) ok(words ...string) string {
	c.t.Helper()
	outcome := c.run(words...)
	require.Zero(c.t, outcome.code, "%q: %+v", words, outcome)
	return outcome.stdout
}

// runningCommand is one that goes on until it is stopped.
type runningCommand struct {
	*harness.Process
	t     *testing.T
	input io.WriteCloser
}

func (c commandLine) start(words ...string) runningCommand {
	cmd := c.command(context.Background(), words)
	input := must(cmd.StdinPipe())(c.t)
	return runningCommand{harness.Spawn(c.t, words[0], cmd), c.t, input}
}

func (r runningCommand) send(line string) { must(io.WriteString(r.input, line+"\n"))(r.t) }

func (r runningCommand) interrupt() int {
	require.NoError(r.t, syscall.Kill(r.Pids()[0], syscall.SIGINT))
	return r.Wait().ExitCode()
}

func clientURLsOf(members ...*harness.Member) (urls []string) {
	for _, m := range members {
		urls = append(urls, m.ClientURL)
	}
	return urls
}

func againstBothServers(t *testing.T, test func(t *testing.T, binary string)) {
	t.Parallel()
	for name, binary := range map[string]string{"bulkhead": harness.ServerBinary(), "etcd": harness.ReferenceBinary()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, binary)
		})
	}
}

func startOne(t *testing.T, binary string, flags ...string) *harness.Member {
	return harness.New(t, harness.Config{Size: 1, Binary: binary, Flags: append(flags, cheapHashes)}).Start().Members[0]
}
