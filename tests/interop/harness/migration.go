package harness

import (
	"io"
	"net/http"
	"os/exec"
	"strings"
)

// ExportTo turns the stopped member back into etcd's, and makes its next start that program's.
func (m *Member) ExportTo(etcd string) {
	m.t.Helper()
	args := []string{"migration", "export", "--data-dir", m.DataDir}
	for _, flag := range m.Flags {
		if strings.HasPrefix(flag, "--wal-dir=") {
			args = append(args, flag)
		}
	}
	m.Binary = etcd
	cmd := exec.Command(CtlBinary(), args...)
	cmd.Env = Environ()
	if output, err := cmd.CombinedOutput(); err != nil {
		m.t.Fatalf("exporting %s: %v: %s", m.Name, err, output)
	}
}

// Version is the body of the member's /version, or the error in getting it.
func (m *Member) Version() string {
	client := http.Client{Transport: &http.Transport{TLSClientConfig: TLSFor(m.ClientURL), DisableKeepAlives: true}}
	response, err := client.Get(m.ClientURL + "/version")
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}
