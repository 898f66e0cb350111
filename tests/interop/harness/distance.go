package harness

import (
	"io"
	"net"
	"sync"
	"time"
)

const (
	// windowBytes is the most that one direction of a distant connection carries in a round trip. It stands for
	// TCP's window on hosts whose socket buffers have been raised for a long, fast link.
	windowBytes  = 32 << 20
	segmentBytes = 256 << 10
	// Only a flood of tiny writes could fill a queue of this many segments before it filled the window.
	segmentsMax = 16 << 10
)

var segmentBuffers = sync.Pool{New: func() any { return new([segmentBytes]byte) }}

// A segment is what one read returned, on its way along a link.
type segment struct {
	buffer *[segmentBytes]byte // Nil once delivered.
	size   int
	due    time.Time
}

// relayDistantly joins a connection to the member's peer port as a link with this round trip would, but with no
// loss and no slow start. It needs no privileges, unlike netem.
func relayDistantly(in net.Conn, to *Member, roundTrip time.Duration) {
	defer in.Close()
	time.Sleep(roundTrip) // TCP's handshake.
	out, err := to.dialPeerPort()
	if err != nil {
		return
	}
	go carry(out, in, roundTrip/2)
	carry(in, out, roundTrip/2)
}

// carry delivers each segment after the delay, and reopens the window after that delay again, when the
// acknowledgement would be back. It closes the destination once the source has ended and all is delivered.
func carry(destination io.WriteCloser, source io.Reader, delay time.Duration) {
	sent, acknowledged := make(chan segment, segmentsMax), make(chan segment, segmentsMax)
	go func() {
		defer destination.Close()
		for s := range sent {
			time.Sleep(time.Until(s.due))
			// After a failed write the other direction ends too, and closes the source.
			destination.Write(s.buffer[:s.size])
			segmentBuffers.Put(s.buffer)
			acknowledged <- segment{size: s.size, due: time.Now().Add(delay)}
		}
	}()
	defer close(sent)
	for bytesInFlight, segmentsInFlight := 0, 0; ; {
		for ; bytesInFlight+segmentBytes > windowBytes || segmentsInFlight == segmentsMax; segmentsInFlight-- {
			s := <-acknowledged
			time.Sleep(time.Until(s.due))
			bytesInFlight -= s.size
		}
		buffer := segmentBuffers.Get().(*[segmentBytes]byte)
		size, err := source.Read(buffer[:])
		sent <- segment{buffer, size, time.Now().Add(delay)}
		bytesInFlight, segmentsInFlight = bytesInFlight+size, segmentsInFlight+1
		if err != nil {
			return
		}
	}
}
