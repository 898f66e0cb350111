package harness

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// APIServer is a running kube-apiserver. It serves secrets from the store itself, and all else from its watch cache.
type APIServer struct {
	*Process
	URL      string
	CertFile string // What a client must trust.
	Token    string // An administrator's.

	client *http.Client
}

// StartAPIServer runs the kube-apiserver on $PATH over these client URLs, and waits until it is ready.
func StartAPIServer(t testing.TB, endpoints []string, flags ...string) *APIServer {
	t.Helper()
	check := func(err error) {
		if err != nil {
			t.Fatalf("starting kube-apiserver: %v", err)
		}
	}
	dir, port := TempDir(t), Port(t)
	write := func(name string, content []byte) string {
		check(os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return filepath.Join(dir, name)
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	keyBytes, err := x509.MarshalECPrivateKey(key)
	check(err)
	keyFile := write("accounts.key", pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyBytes}))
	s := &APIServer{URL: fmt.Sprint("https://127.0.0.1:", port), CertFile: filepath.Join(dir, "apiserver.crt"), Token: rand.Text()}
	s.Process = Spawn(t, "kube-apiserver", exec.Command("kube-apiserver", append(flags,
		"--etcd-servers="+strings.Join(endpoints, ","),
		"--etcd-compaction-interval=15s",
		"--watch-cache-sizes=secrets#0",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24",
		"--cert-dir="+dir, "--token-auth-file="+write("tokens", []byte(s.Token+",admin,1,system:masters")),
		"--service-account-key-file="+keyFile, "--service-account-signing-key-file="+keyFile, "--service-account-issuer="+s.URL,
	)...))
	s.WaitForLog("Serving securely")

	certificates, err := os.ReadFile(s.CertFile)
	check(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificates)
	s.client = &http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 100, DisableCompression: true}}
	t.Cleanup(s.client.CloseIdleConnections)
	Eventually(t, "kube-apiserver", func(ctx context.Context) error {
		body, err := s.Request(ctx, http.MethodGet, "/readyz", nil)
		if err != nil {
			return err
		}
		return body.Close()
	})
	return s
}

// Request sends JSON, or nothing, as the administrator. Any answer but a success is an error. The caller closes
// the answer's body. Any goroutine may call it.
func (s *APIServer) Request(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, s.URL+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.Token)
	request.Header.Set("Content-Type", "application/json")
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, 2000))
		return nil, fmt.Errorf("%s %s: %s: %s", method, path, response.Status, text)
	}
	return response.Body, nil
}
