package workload

// One member under as many requests as it can take. They come from h2load, which costs far less than a gRPC client.

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/harness"
)

const h2Connections, h2Streams = 32, 32

var (
	h2Rate        = regexp.MustCompile(`(?m)^finished in [^,]*, ([0-9.]+) req`)
	h2AnswerBytes = regexp.MustCompile(`(?m)^traffic:.*\(([0-9]+)\) data$`)
)

// A call is the request to the KV service that h2load repeats.
type call struct {
	method  string
	request proto.Message
	// h2load does not read a call's status. But a call that fails has no message, so the answers must add up to
	// at least this many bytes each.
	answerBytes int
}

func rangeCall(serializable bool, answerBytes int) call {
	return call{"Range", &pb.RangeRequest{Key: []byte(firstKey), Serializable: serializable}, answerBytes}
}

// h2load makes the call a number of times, and returns the calls a second.
func (t *trial) h2load(url string, c call, count int) float64 {
	message, err := proto.Marshal(c.request)
	t.check(err)
	// gRPC's framing: a zero for no compression, then the size.
	body, frame := t.tempFile("request"), binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))
	t.check(os.WriteFile(body, append(frame, message...), 0o600))
	output := t.start("h2load", "-n", count, "-c", h2Connections, "-m", h2Streams, "-N", 30, "-d", body,
		"-H", "content-type: application/grpc", "-H", "te: trailers", url+"/etcdserverpb.KV/"+c.method).output()
	number := func(pattern *regexp.Regexp) (value float64) {
		if match := pattern.FindStringSubmatch(output); match != nil {
			value, _ = strconv.ParseFloat(match[1], 64)
		}
		return value
	}
	if !strings.Contains(output, fmt.Sprintf(" %d succeeded, 0 failed", count)) ||
		number(h2AnswerBytes) < float64(count*c.answerBytes) || number(h2Rate) == 0 {
		t.Fatalf("not all of h2load's %s calls succeeded:\n%s", c.method, output)
	}
	return number(h2Rate)
}

// recordSaturation makes a short run to find how many calls take three seconds, and then measures that many. It
// returns the number of calls in both runs.
func (t *trial) recordSaturation(name string, server *harness.Process, url string, c call) int {
	const inFlight = h2Connections * h2Streams
	probe := inFlight + t.scaled(10_000)
	rate := t.h2load(url, c, probe)
	total := inFlight + t.scaled(3*int(rate))
	cpu := t.measureCPUOf(server.Pids, func() { rate = t.h2load(url, c, total) })
	t.record(name+": requests a second", "", report.NoTarget, rate)
	t.record(name+": CPU a request", "us", report.NoTarget, cpu.usPer(total))
	return probe + total
}

// requireHandled requires that the member's own metrics count this many successful calls.
func (t *trial) requireHandled(method string, want int) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}
	response, err := client.Get(t.member().ClientURL + "/metrics")
	t.check(err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	t.check(err)
	var handled float64
	for line := range strings.Lines(string(metrics)) {
		if strings.HasPrefix(line, "grpc_server_handled_total{") && strings.Contains(line, `grpc_code="OK"`) &&
			strings.Contains(line, `grpc_method="`+method+`"`) {
			fields := strings.Fields(line)
			count, err := strconv.ParseFloat(fields[len(fields)-1], 64)
			t.check(err)
			handled += count
		}
	}
	if handled != float64(want) {
		t.Fatalf("the member counted %.0f successful %s calls, not %d", handled, method, want)
	}
}

// saturateMember starts a member with these flags, and adds the suffix to the names of its figures.
func (t *trial) saturateMember(suffix string, flags ...string) {
	value := make([]byte, 256)
	rand.Read(value)
	putCall := call{"Put", &pb.PutRequest{Key: []byte(firstKey), Value: value}, 20}
	t.startCluster(1, flags...)
	m := t.member()
	saturate := func(name string, c call) int { return t.recordSaturation(name+suffix, m.Process, m.ClientURL, c) }
	t.h2load(m.ClientURL, putCall, h2Connections)
	reads := saturate("serializable Range", rangeCall(true, 280)) + saturate("linearizable Range", rangeCall(false, 280))
	t.requireHandled("Range", reads)
	t.requireHandled("Put", h2Connections+saturate("Put", putCall))
	t.discardCluster()
}

func saturation(t *trial) {
	t.saturateMember("")
	if t.Server == report.Etcd {
		return
	}
	t.saturateMember(", two front ends", "--frontends=2")

	url := harness.URL(t)
	floor := harness.Spawn(t, "bulkhead-floor", exec.Command(t.Programs.bin("bulkhead-floor"), url))
	floor.WaitForLog(harness.ReadyMessage)
	t.recordSaturation("an empty handler", floor, url, rangeCall(true, 5))
}
