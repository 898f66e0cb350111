package interop

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

func TestCtlVerifyTellsADamagedTailFromATornOne(t *testing.T) {
	t.Parallel()
	m := harness.Single(t)
	put(t, m.Client(), "k", "the last value")
	m.Kill()
	segment := filepath.Join(m.DataDir, "member/wal/0000000000000001.seg")
	sound := must(os.ReadFile(segment))(t)
	verify := func(content []byte) toolRun {
		overwrite(t, segment, content)
		return tryTool(harness.CtlBinary(), "verify", "--data-dir", m.DataDir)
	}
	verify(bytes.Replace(sound, []byte("last"), []byte("lost"), 1)).refused(t, segment+" at offset")

	// One sector of a later write.
	copy(sound[64<<10:], bytes.Repeat([]byte("x"), 512))
	torn := verify(sound)
	torn.ok(t)
	require.Contains(t, torn.complaint, segment+" ends with a torn write")
	m.Start()
	waitForLine(t, m, "dropping a torn write", segment, `"offset"`, `"bytes"`)
	require.Equal(t, "the last value", valueOf(t, m.Client(), "k"))
}
