package harness

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Cert describes a certificate to issue. The zero value is valid for a day, for clients and servers alike.
type Cert struct {
	CN       string
	Hosts    []string // Names and IP addresses.
	Usage    []x509.ExtKeyUsage
	NotAfter time.Time
	RSA      bool          // 2,048 bits, in place of P-256.
	Key      crypto.Signer // In place of either.
}

// Pair is a certificate and its key, in memory and in PEM files.
type Pair struct {
	tls.Certificate
	CertFile, KeyFile string
	CertPEM, KeyPEM   []byte
}

// CA is a certificate authority that lasts for one test. Its CertFile is what others trust.
type CA struct {
	Pair
	t testing.TB
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// NewCA makes a root authority.
func NewCA(t testing.TB, cert Cert) *CA { return &CA{issue(t, cert, true, nil), t} }

// Intermediate makes an authority below this one.
func (ca *CA) Intermediate(cert Cert) *CA { return &CA{issue(ca.t, cert, true, ca), ca.t} }

// Issue signs a certificate, whose file also holds any intermediate authorities.
func (ca *CA) Issue(cert Cert) Pair { return issue(ca.t, cert, false, ca) }

func issue(t testing.TB, cert Cert, isCA bool, parent *CA) (pair Pair) {
	t.Helper()
	key := cert.Key
	var err error
	if cert.RSA {
		key, err = rsa.GenerateKey(rand.Reader, 2048)
	} else if key == nil {
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: cert.CN}, NotBefore: time.Now().Add(-48 * time.Hour), NotAfter: cert.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature | x509.KeyUsageKeyEncipherment, ExtKeyUsage: cert.Usage,
		BasicConstraintsValid: true, IsCA: isCA,
	}
	if cert.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(24 * time.Hour)
	}
	if isCA {
		template.KeyUsage |= x509.KeyUsageCertSign | x509.KeyUsageCRLSign
	} else if cert.Usage == nil {
		template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	for _, host := range cert.Hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	issuer, signer := template, crypto.PrivateKey(key)
	if parent != nil {
		issuer, signer = parent.Leaf, parent.PrivateKey
	}
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, key.Public(), signer)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)
	pair.CertPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	if parent != nil && parent.Leaf.CheckSignatureFrom(parent.Leaf) != nil {
		pair.CertPEM = append(pair.CertPEM, parent.CertPEM...)
	}
	pair.KeyPEM = pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	pair.Certificate, err = tls.X509KeyPair(pair.CertPEM, pair.KeyPEM)
	check(t, err)
	dir := TempDir(t)
	pair.CertFile, pair.KeyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	pair.Overwrite(t, pair)
	return pair
}

// Overwrite puts another certificate and key in this pair's files.
func (p Pair) Overwrite(t testing.TB, with Pair) {
	t.Helper()
	check(t, os.WriteFile(p.CertFile, with.CertPEM, 0o600))
	check(t, os.WriteFile(p.KeyFile, with.KeyPEM, 0o600))
}

// CRL is a list, in DER, that revokes the given certificates.
func (ca *CA) CRL(revoked ...Pair) []byte {
	list := &x509.RevocationList{Number: big.NewInt(time.Now().UnixNano()), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	for _, pair := range revoked {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: pair.Leaf.SerialNumber, RevocationTime: time.Now()})
	}
	der, err := x509.CreateRevocationList(rand.Reader, list, ca.Leaf, ca.PrivateKey.(crypto.Signer))
	check(ca.t, err)
	return der
}

// ClientConfig trusts this authority, and presents the given certificate, if any, whatever the server asks for.
func (ca *CA) ClientConfig(own ...Pair) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(ca.Leaf)
	for _, pair := range own {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair.Certificate, nil }
	}
	return config
}
