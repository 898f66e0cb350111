package harness

import (
	wire "encoding/binary"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

// SRV is the target of an SRV record.
type SRV struct {
	Host                   string
	Port, Priority, Weight uint16
}

// Zone is all that a DNS server knows. Names have no final dot.
type Zone struct {
	SRV     map[string][]SRV
	A       map[string]string
	PTR     map[string][]string
	Failing string // A name whose lookup gives SERVFAIL.
}

// ServeDNS answers over UDP and TCP on loopback until the test ends, and returns its address.
func ServeDNS(t testing.TB, zone Zone) string { return ServeDNSAt(t, Address(t), zone) }

// ServeDNSAt is ServeDNS on a given address.
func ServeDNSAt(t testing.TB, address string, zone Zone) string {
	const datagramBytesMax = 512
	packets, err := net.ListenPacket("udp", address)
	check(t, err)
	streams, err := net.Listen("tcp", address)
	check(t, err)
	t.Cleanup(func() { packets.Close(); streams.Close() })
	go func() {
		query := make([]byte, datagramBytesMax)
		for {
			size, from, err := packets.ReadFrom(query)
			if err != nil {
				return
			}
			packets.WriteTo(zone.answer(query[:size], datagramBytesMax), from)
		}
	}()
	go func() {
		for conn, err := streams.Accept(); err == nil; conn, err = streams.Accept() {
			go zone.serveStream(conn)
		}
	}()
	return address
}

func (z Zone) serveStream(conn net.Conn) {
	defer conn.Close()
	var size uint16
	for wire.Read(conn, wire.BigEndian, &size) == nil {
		query := make([]byte, size)
		io.ReadFull(conn, query)
		reply := z.answer(query, 1<<16-1)
		conn.Write(append(wire.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
	}
}

func (z Zone) answer(query []byte, bytesMax int) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	question := m.Questions[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name.String(), "."))
	header := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET}
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	switch {
	case name == z.Failing:
		m.RCode = dnsmessage.RCodeServerFailure
	case question.Type == dnsmessage.TypePTR && z.PTR[name] != nil:
		for _, target := range z.PTR[name] {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.PTRResource{PTR: dnsmessage.MustNewName(target + ".")}})
		}
	case z.SRV[name] == nil && z.A[name] == "":
		m.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA && z.A[name] != "":
		m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: netip.MustParseAddr(z.A[name]).As4()}}}
	case question.Type == dnsmessage.TypeSRV:
		for _, target := range z.SRV[name] {
			body := &dnsmessage.SRVResource{Priority: target.Priority, Weight: target.Weight, Port: target.Port, Target: dnsmessage.MustNewName(target.Host + ".")}
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: header, Body: body})
		}
	}
	reply, _ := m.Pack()
	if len(reply) > bytesMax {
		m.Truncated, m.Answers = true, nil
		reply, _ = m.Pack()
	}
	return reply
}
