// Package chains generates certificate chains, sound and faulty, and asks Go's verifier what it makes of them.
// A seed fixes their shapes, though not their keys.
package chains

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/rand/v2"
	"strings"
)

// Case is what one end presents, and what the other trusts. No two cases share a name, so their bundles can be joined.
type Case struct {
	Presented tls.Certificate
	Bundle    []byte // In PEM. It is never empty.
	story     []string
}

// String says how each certificate was made.
func (c Case) String() string { return strings.Join(c.story, "\n") }

// Verify does what Go's TLS does with the presented chain. A server must be valid for the host.
func (c Case) Verify(usage x509.ExtKeyUsage, host string) error {
	options := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}, DNSName: host,
	}
	options.Roots.AppendCertsFromPEM(c.Bundle)
	var leaf *x509.Certificate
	for _, der := range c.Presented.Certificate {
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		if leaf == nil {
			leaf = certificate
		} else {
			options.Intermediates.AddCert(certificate)
		}
	}
	_, err := leaf.Verify(options)
	return err
}

// Generate makes cases whose leaves are mostly valid for 127.0.0.1.
func Generate(seed uint64, count int) (cases []Case) {
	for i := range count {
		g := generator{Rand: rand.New(rand.NewPCG(seed, uint64(i))), prefix: fmt.Sprintf("%d-", i)}
		g.theme = themes[i%len(themes)]
		cases = append(cases, g.generate())
	}
	return cases
}

// Namesakes makes a sound chain whose issuer comes after so many others of its name.
func Namesakes(count int) Case {
	g := generator{Rand: rand.New(rand.NewPCG(0, 0)), prefix: fmt.Sprintf("namesakes%d-", count), theme: func(*generator, *draft) {}}
	root, issuer := entity{name: g.prefix + "root", key: keys()[0]}, entity{name: g.prefix + "issuer", key: keys()[1]}
	leaf := entity{name: g.prefix + "leaf", key: keys()[2]}
	g.trust(g.certify(root, root, true))
	g.present(g.certify(leaf, issuer, false))
	for range count {
		g.present(g.certify(entity{name: issuer.name, key: keys()[3]}, root, true))
	}
	g.present(g.certify(issuer, root, true))
	g.Presented.PrivateKey = leaf.key
	return g.Case
}

// Crowded makes a sound chain whose root permits so many names, all of which its leaf has.
func Crowded(count int) Case {
	var names []string
	for i := range count {
		names = append(names, fmt.Sprintf("n%d.test", i))
	}
	return pair(fmt.Sprintf("crowded%d-", count), func(_ *generator, d *draft) {
		if d.authority {
			d.PermittedDNSDomains = names
		} else {
			d.DNSNames = names
		}
	})
}

// MalformedRoot makes a chain whose root repeats an extension.
func MalformedRoot() Case {
	return pair("malformed-", func(_ *generator, d *draft) {
		if d.authority {
			d.extend(99, false, 1)
			d.extend(99, false, 1)
		}
	})
}

func pair(prefix string, theme func(*generator, *draft)) Case {
	g := generator{theme: theme}
	root, leaf := entity{name: prefix + "root", key: keys()[0]}, entity{name: prefix + "leaf", key: keys()[1]}
	g.trust(g.certify(root, root, true))
	g.present(g.certify(leaf, root, false))
	g.Presented.PrivateKey = leaf.key
	return g.Case
}

type generator struct {
	*rand.Rand
	Case
	prefix string
	theme  func(*generator, *draft)
}

func (g *generator) oneIn(n int) bool { return g.IntN(n) == 0 }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// There are few names, so that they often coincide.
func (g *generator) entity() entity {
	e := entity{name: g.prefix + pick(g, "a", "b", "c"), key: pick(g, keys()...)}
	if !g.oneIn(3) {
		e.keyID = []byte{byte(g.IntN(4))}
	}
	return e
}

func (g *generator) generate() Case {
	line := []entity{g.entity()} // From the leaf to the root.
	for range pick(g, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4) {
		line = append(line, g.entity())
	}
	issuerOf := func(i int) entity { return line[min(i+1, len(line)-1)] }
	anchor := len(line) - 1
	if g.oneIn(5) {
		anchor = g.IntN(len(line))
	}
	leaf := g.certify(line[0], issuerOf(0), false)
	g.Presented.PrivateKey = line[0].key
	g.present(leaf)
	g.trust(g.certify(entity{name: g.prefix + "unrelated", key: keys()[0]}, g.entity(), true))
	if anchor == 0 && !g.oneIn(4) {
		g.trust(leaf)
	}
	for _, i := range g.Perm(len(line)) {
		for i > 0 && g.oneIn(3) {
			g.addRival(line[i], issuerOf(i), line, i == anchor)
		}
		if i == 0 || g.oneIn(20) {
			continue
		}
		certificate := g.certify(line[i], issuerOf(i), true)
		if i == anchor {
			g.trust(certificate)
		}
		if i < anchor || g.oneIn(3) {
			g.present(certificate)
		}
	}
	return g.Case
}

// addRival adds another candidate for an authority's place.
func (g *generator) addRival(subject, issuer entity, line []entity, trusted bool) {
	switch g.IntN(4) {
	case 0: // A namesake.
		name := subject.name
		subject = g.entity()
		subject.name = name
		issuer = pick(g, subject, issuer)
	case 1: // Cross-signed by another root.
		issuer = g.entity()
		if g.oneIn(2) {
			g.trust(g.certify(issuer, issuer, true))
		}
	case 2: // Cross-signed within the line, which can make a loop.
		issuer = pick(g, line...)
	default: // Issued again.
	}
	if certificate := g.certify(subject, issuer, true); trusted {
		g.trust(certificate)
	} else {
		g.present(certificate)
	}
}

func (g *generator) present(c certificate) {
	g.Presented.Certificate = append(g.Presented.Certificate, c.der)
	g.story = append(g.story, "presented: "+c.story)
}

func (g *generator) trust(c certificate) {
	g.Bundle = append(g.Bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.der})...)
	g.story = append(g.story, "trusted: "+c.story)
}
