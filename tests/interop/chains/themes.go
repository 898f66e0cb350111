package chains

import (
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"net"
	"net/url"
	"time"
)

// A theme varies one aspect of every certificate in a case. With all at once, hardly any chain would be valid.
var themes = []func(*generator, *draft){
	varyKeyIDs, varyDates, varyBasicConstraints, varyUsages, varyAlgorithms, varyEncoding,
	varyNames, varyNames, varyNames, varyPolicies, varyPolicies,
}

func varyKeyIDs(g *generator, d *draft) {
	d.AuthorityKeyId = pick(g, d.AuthorityKeyId, d.AuthorityKeyId, nil, []byte{byte(g.IntN(4))})
	d.note("authority key id %x", d.AuthorityKeyId)
}

func varyDates(g *generator, d *draft) {
	switch g.IntN(8) {
	case 0:
		d.NotAfter = time.Now().Add(-24 * time.Hour)
		d.note("expired")
	case 1:
		d.NotBefore = time.Now().Add(24 * time.Hour)
		d.note("not yet valid")
	}
}

func varyBasicConstraints(g *generator, d *draft) {
	d.basic = &basicConstraints{IsCA: d.authority != g.oneIn(10), PathLen: pick(g, -1, 0, 1, 2)}
	if g.oneIn(10) {
		d.basic = nil
	}
	d.note("basic constraints %v", d.basic)
}

func varyUsages(g *generator, d *draft) {
	d.KeyUsage = pick(g, 0, 0, x509.KeyUsageCertSign, x509.KeyUsageCertSign|x509.KeyUsageDigitalSignature, x509.KeyUsageDigitalSignature)
	for range pick(g, 0, 0, 1, 2) {
		d.ExtKeyUsage = append(d.ExtKeyUsage, pick(g, x509.ExtKeyUsageAny, x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth,
			x509.ExtKeyUsageCodeSigning, x509.ExtKeyUsageNetscapeServerGatedCrypto))
	}
	d.note("key usage %b, extended %v", d.KeyUsage, d.ExtKeyUsage)
}

func varyAlgorithms(g *generator, d *draft) {
	switch key := d.signer.(type) {
	case *ecdsa.PrivateKey:
		d.SignatureAlgorithm = pick(g, x509.ECDSAWithSHA1, x509.ECDSAWithSHA256, x509.ECDSAWithSHA384, x509.ECDSAWithSHA512)
	case *rsa.PrivateKey:
		d.SignatureAlgorithm = pick(g, x509.SHA1WithRSA, x509.SHA384WithRSA, x509.SHA512WithRSA, x509.SHA256WithRSAPSS, x509.SHA384WithRSAPSS)
		d.note("%d bits", key.N.BitLen())
	}
	d.note("%v", d.SignatureAlgorithm)
}

func varyEncoding(g *generator, d *draft) {
	if _, ok := d.signer.(*ecdsa.PrivateKey); !ok {
		return
	}
	d.SignatureAlgorithm = x509.ECDSAWithSHA256
	switch g.IntN(12) {
	case 0, 1, 2:
		d.note("version 1")
		d.edit = func(fields []asn1.RawValue) []asn1.RawValue { return fields[1:7] }
	case 3:
		d.note("negative serial number")
		d.edit = func(fields []asn1.RawValue) []asn1.RawValue {
			fields[1] = asn1.RawValue{Tag: asn1.TagInteger, Bytes: []byte{0x80, byte(g.IntN(256))}}
			return fields
		}
	case 4, 5:
		critical := g.oneIn(2)
		d.note("unknown extension, critical: %v", critical)
		d.extend(99, critical, 1)
	case 6:
		d.note("repeated extension")
		d.extend(99, false, 1)
		d.extend(99, false, 1)
	}
}

// maybe is empty but for one time in n.
func maybe[T any](g *generator, n int, choices ...T) (chosen []T) {
	if g.oneIn(n) {
		for _, i := range g.Perm(len(choices))[:1+g.IntN(2)] {
			chosen = append(chosen, choices[i])
		}
	}
	return chosen
}

func network(text string) *net.IPNet {
	_, parsed, _ := net.ParseCIDR(text)
	return parsed
}

func varyNames(g *generator, d *draft) {
	if !d.authority || g.oneIn(5) {
		d.DNSNames = maybe(g, 2, "x.test", "a.x.test", "A.X.Test", "*.x.test", "ax.test", "b.a.x.test", "y.test", "a.x.test.")
		d.IPAddresses = append(d.IPAddresses, maybe(g, 4, net.IP{10, 0, 0, 1}, net.IP{127, 1, 0, 1}, net.IPv6loopback)...)
		d.EmailAddresses = maybe(g, 4, "u@x.test", "U@x.test", `"u"@X.test`, "v@a.x.test", "u@y.test", "nobody")
		for _, text := range maybe(g, 4, "spiffe://x.test/a", "https://u@a.x.test:1/", "https://y.test", "urn:x", "https://10.0.0.1") {
			d.URIs = append(d.URIs, must(url.Parse(text)))
		}
		d.note("names %v %v %v %v", d.DNSNames, d.IPAddresses, d.EmailAddresses, d.URIs)
	}
	if !d.authority {
		return
	}
	domains := []string{"x.test", ".x.test", "a.x.test", "X.TEST", "test", "y.test"}
	networks := []*net.IPNet{network("127.0.0.0/8"), network("127.0.0.0/17"), network("10.0.0.0/7"), network("::/0")}
	d.PermittedDNSDomainsCritical = g.oneIn(2)
	d.PermittedDNSDomains, d.ExcludedDNSDomains = maybe(g, 3, domains...), maybe(g, 6, domains...)
	d.PermittedURIDomains, d.ExcludedURIDomains = maybe(g, 4, domains...), maybe(g, 6, domains...)
	d.PermittedIPRanges, d.ExcludedIPRanges = maybe(g, 6, networks...), maybe(g, 10, networks...)
	domains = append(domains, "u@x.test", "v@A.x.test")
	d.PermittedEmailAddresses, d.ExcludedEmailAddresses = maybe(g, 4, domains...), maybe(g, 6, domains...)
	d.note("permits %v %v %v %v", d.PermittedDNSDomains, d.PermittedIPRanges, d.PermittedEmailAddresses, d.PermittedURIDomains)
	d.note("excludes %v %v %v %v", d.ExcludedDNSDomains, d.ExcludedIPRanges, d.ExcludedEmailAddresses, d.ExcludedURIDomains)
}

func varyPolicies(g *generator, d *draft) {
	one, two, anyPolicy := asn1.ObjectIdentifier{1, 2, 1}, asn1.ObjectIdentifier{1, 2, 2}, asn1.ObjectIdentifier{2, 5, 29, 32, 0}
	type list = []asn1.ObjectIdentifier
	if !g.oneIn(8) {
		policies := maybe(g, 1, list{one}, list{two}, list{anyPolicy})
		d.extend(32, g.oneIn(2), policies)
		d.note("policies %v", policies)
	}
	if mappings := maybe(g, 3, list{one, two}, list{two, one}, list{one, one}, list{two, two}, list{one, anyPolicy}); mappings != nil {
		d.extend(33, true, mappings)
		d.note("mappings %v", mappings)
	}
	limits := struct {
		Explicit int `asn1:"optional,tag:0,default:-1"`
		Mapping  int `asn1:"optional,tag:1,default:-1"`
	}{pick(g, -1, 0, 0, 1, 2), pick(g, -1, -1, 0, 1)}
	d.extend(36, true, limits)
	d.note("policy constraints %v", limits)
	if g.oneIn(3) {
		limit := g.IntN(2)
		d.extend(54, true, limit)
		d.note("inhibit any policy %d", limit)
	}
}
