package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// A command whose comment says what it prints, or why it is refused, is held to that.
const docsPrelude = `set -e
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
export ETCDCTL_DIAL_TIMEOUT=30s ETCDCTL_COMMAND_TIMEOUT=30s
prints() { output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] || { echo "$*: $output"; exit 1; }; }
refused() { ! output=$("${@:2}" 2>&1) && [[ $output == *"$1"* ]] || { echo "$*: $output"; exit 1; }; }
`

func TestTLSTheCommandsOfTheSecurityPage(t *testing.T) {
	t.Parallel()
	page := string(must(os.ReadFile(harness.FromRoot("docs/security.md")))(t))
	var script string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1) {
		script += block[1]
	}
	claim := regexp.MustCompile(`(?m)^(.*?) +# (prints|refused): (.*)$`)
	require.GreaterOrEqual(t, len(claim.FindAllString(script, -1)), 9)
	script = strings.NewReplacer(":2379", fmt.Sprint(":", harness.Port(t)), ":2380", fmt.Sprint(":", harness.Port(t))).
		Replace(claim.ReplaceAllString(script, `$2 '$3' $1`))

	cmd := exec.Command("bash", "-c", docsPrelude+script)
	cmd.Dir = harness.TempDir(t)
	cmd.Env = append(harness.Environ(), "PATH="+strings.Join([]string{
		filepath.Dir(harness.ServerBinary()), filepath.Dir(harness.EtcdTool("etcdctl")), os.Getenv("PATH"),
	}, ":"))
	require.True(t, harness.Spawn(t, "docs/security.md", cmd).Wait().Success())
}
