//go:build slow

package interop

import "testing"

func TestSlowCtlCheckPerf(t *testing.T) {
	againstBothServers(t, func(t *testing.T, binary string) { requirePerfReport(t, startOne(t, binary)) })
}
