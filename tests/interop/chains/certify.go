package chains

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var keys = sync.OnceValue(func() (all []crypto.Signer) {
	for range 8 {
		all = append(all, must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	}
	return append(all, must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
		must(rsa.GenerateKey(rand.Reader, 1024)), must(rsa.GenerateKey(rand.Reader, 2048)))
})

type entity struct {
	name  string
	key   crypto.Signer
	keyID []byte
}

func (e entity) String() string {
	return fmt.Sprintf("%s (key %d, id %x)", e.name, slices.IndexFunc(keys(), func(key crypto.Signer) bool {
		return key.Public().(interface{ Equal(crypto.PublicKey) bool }).Equal(e.key.Public())
	}), e.keyID)
}

type certificate struct {
	der   []byte
	story string
}

// draft is a certificate before it is signed.
type draft struct {
	x509.Certificate
	signer    crypto.Signer
	authority bool
	basic     *basicConstraints
	edit      func(fields []asn1.RawValue) []asn1.RawValue // For what Go will not write. It needs an ECDSA signer.
	notes     []string
}

type basicConstraints struct {
	IsCA    bool `asn1:"optional"`
	PathLen int  `asn1:"optional,default:-1"`
}

func (d *draft) note(format string, values ...any) {
	d.notes = append(d.notes, fmt.Sprintf(format, values...))
}

// extend adds one of the standard extensions, whose identifiers are 2.5.29.n.
func (d *draft) extend(n int, critical bool, value any) {
	d.ExtraExtensions = append(d.ExtraExtensions, pkix.Extension{Id: []int{2, 5, 29, n}, Critical: critical, Value: must(asn1.Marshal(value))})
}

func (g *generator) certify(subject, issuer entity, authority bool) certificate {
	d := &draft{signer: issuer.key, authority: authority, Certificate: x509.Certificate{
		Subject: pkix.Name{CommonName: subject.name}, SubjectKeyId: subject.keyID,
		NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: time.Now().Add(48 * time.Hour),
	}}
	// Go and cfssl leave it out when the two names are the same.
	if subject.name != issuer.name {
		d.AuthorityKeyId = issuer.keyID
	}
	if authority {
		// Not through IsCA, with which Go would make up a key id.
		d.basic = &basicConstraints{IsCA: true, PathLen: -1}
	} else {
		d.IPAddresses = []net.IP{{127, 0, 0, 1}}
	}
	g.theme(g, d)
	if d.basic != nil {
		d.extend(19, true, *d.basic)
	}
	parent := &x509.Certificate{Subject: pkix.Name{CommonName: issuer.name}}
	der := must(x509.CreateCertificate(rand.Reader, &d.Certificate, parent, subject.key.Public(), issuer.key))
	if d.edit != nil {
		der = d.signAgain(der)
	}
	return certificate{der, fmt.Sprintf("%v by %v %q", subject, issuer, d.notes)}
}

func (d *draft) signAgain(der []byte) []byte {
	var whole struct {
		Fields    []asn1.RawValue
		Algorithm asn1.RawValue
		Signature asn1.BitString
	}
	must(asn1.Unmarshal(der, &whole))
	whole.Fields = d.edit(whole.Fields)
	digest := sha256.Sum256(must(asn1.Marshal(whole.Fields)))
	signature := must(d.signer.Sign(rand.Reader, digest[:], crypto.SHA256))
	whole.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
	return must(asn1.Marshal(whole))
}
