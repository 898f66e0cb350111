package harness

import (
	"os"
	"path/filepath"
)

// StoreFiles lists the files of the member's store that match a pattern, such as "*.sst".
func (m *Member) StoreFiles(pattern string) []string {
	files, _ := filepath.Glob(filepath.Join(m.DataDir, "member/store/db-*", pattern))
	return files
}

// Damage inverts a byte of each file, so far through it.
func (m *Member) Damage(fraction float64, files ...string) {
	m.t.Helper()
	if len(files) == 0 {
		m.t.Fatalf("%s has no file to damage", m.Name)
	}
	for _, path := range files {
		content, err := os.ReadFile(path)
		if err == nil && len(content) > 0 {
			content[int(fraction*float64(len(content)))] ^= 0xff
			err = os.WriteFile(path, content, 0o600)
		}
		if err != nil {
			m.t.Fatal(err)
		}
	}
}

// SetAsideDir is where the member keeps a store that it has replaced.
func (m *Member) SetAsideDir() string { return filepath.Join(m.DataDir, "member/store/set-aside") }
