package interop

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"google.golang.org/protobuf/proto"

	"bulkhead/tests/interop/harness"
)

// HTTP/2 frame types and flags, for what no real client would send.
const (
	frameData, frameHeaders, frameReset, frameSettings = 0, 1, 3, 4
	framePing, frameWindowUpdate, frameContinuation    = 6, 8, 9
	flagEndStream, flagEndHeaders                      = 1, 4
)

func rawFrame(kind, flags byte, stream uint32, payload []byte) []byte {
	frame := binary.BigEndian.AppendUint32(nil, uint32(len(payload))<<8|uint32(kind))
	return append(binary.BigEndian.AppendUint32(append(frame, flags), stream), payload...)
}

func rawOpen(stream uint32, path string) []byte {
	var block []byte
	for _, header := range [][2]string{{":method", "POST"}, {":path", path}, {"content-type", "application/grpc"}} {
		block = append(append(block, 0, byte(len(header[0]))), header[0]...)
		block = append(append(block, byte(len(header[1]))), header[1]...)
	}
	return rawFrame(frameHeaders, flagEndHeaders, stream, block)
}

func rawMessage(t testing.TB, message proto.Message) []byte {
	bytes := must(proto.Marshal(message))(t)
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(bytes))), bytes...)
}

func rawCall(stream uint32, path string, message []byte) []byte {
	return append(rawOpen(stream, path), rawFrame(frameData, flagEndStream, stream, message)...)
}

// dialPlain connects to a member's URL. The connection is closed when the test ends.
func dialPlain(t testing.TB, url string) net.Conn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(url, "http://")))(t)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// dialRaw also sends the HTTP/2 preface. Errors in writing are ignored, since a member may hang up.
func dialRaw(t testing.TB, url string) net.Conn {
	conn := dialPlain(t, url)
	conn.Write([]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
	conn.Write(rawFrame(frameSettings, 0, 0, nil))
	conn.Write(rawFrame(frameWindowUpdate, 0, 0, binary.BigEndian.AppendUint32(nil, 1<<30)))
	return conn
}

// flood sends each(1), each(3) and so on, count in all, as fast as the member takes them. It reads and drops the
// answers, and returns once the member has read everything or has hung up.
func flood(t testing.TB, url string, count int, each func(stream uint32) []byte) {
	conn := dialRaw(t, url)
	deadline, _ := harness.Context(t).Deadline()
	conn.SetDeadline(deadline)
	var reading sync.WaitGroup
	reading.Go(func() { io.Copy(io.Discard, conn) })
	out := bufio.NewWriterSize(conn, 256<<10)
	for i := range count {
		if _, err := out.Write(each(uint32(2*i + 1))); err != nil {
			break
		}
	}
	out.Flush()
	conn.(*net.TCPConn).CloseWrite()
	reading.Wait()
}

// refusals reads bulkhead_refusals_total for one bound.
func refusals(t testing.TB, m *harness.Member, bound string) (count float64) {
	line := regexp.MustCompile(`(?m)^bulkhead_refusals_total\{bound="` + bound + `"\} (\S+)$`)
	if match := line.FindStringSubmatch(httpGet(t, m.ClientURL+"/metrics").body); match != nil {
		count = must(strconv.ParseFloat(match[1], 64))(t)
	}
	return count
}

func awaitRefusal(t testing.TB, m *harness.Member, bound string) {
	harness.Eventually(t, "a refusal for "+bound, func(context.Context) error {
		return expect(true, refusals(t, m, bound) > 0)
	})
}

// capMemory fails the test if, by its end, the member's front end has been replaced or has ever used more than this.
func capMemory(t testing.TB, m *harness.Member, megabytes int) {
	pid := pidOfProgram(t, m, "bulkhead-api")
	t.Cleanup(func() {
		status := must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))(t)
		peak := must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])))(t) >> 10
		t.Logf("the front end's peak was %d MiB", peak)
		if peak > megabytes {
			t.Errorf("that is over the cap of %d MiB", megabytes)
		}
	})
}
