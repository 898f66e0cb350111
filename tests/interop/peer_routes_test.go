package interop

import (
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"bulkhead/tests/interop/harness"
)

// Both servers found the same cluster at the same URLs, so their answers can be compared as text.
func TestPeerPortListsMembersAsEtcdDoes(t *testing.T) {
	ctx := begin(t)
	c := harness.New(t, harness.Config{Size: 2})
	m, learnerURL := c.Members[0], harness.URL(t)
	var answers []httpReply
	for _, binary := range []string{harness.ReferenceBinary(), harness.ServerBinary()} {
		for _, each := range c.Members {
			each.Binary, each.Flags = binary, []string{"--strict-reconfig-check=false"}
		}
		c.Start()
		awaitListed := func(want int) (reply httpReply) {
			harness.Eventually(t, "the list", func(context.Context) error {
				var listed []map[string]any
				reply = httpGet(t, m.PeerURL+"/members")
				require.NoError(t, json.Unmarshal([]byte(reply.body), &listed), reply.body)
				complete := 0
				for _, each := range listed {
					if each["clientURLs"] != nil || each["isLearner"] == true {
						complete++
					}
				}
				return expect(want, complete)
			})
			return reply
		}
		reply := awaitListed(2)
		answers = append(answers, reply, httpDo(t, http.MethodPost, m.PeerURL+"/members", ""))

		must(m.Client().MemberAddAsLearner(ctx, []string{learnerURL}))(t)
		reply = awaitListed(3)
		require.Contains(t, reply.body, `"peerURLs":["`+learnerURL+`"],"isLearner":true}`)
		if binary == harness.ServerBinary() {
			m.KillOne(pidOfProgram(t, m, "bulkhead-raft"))
			harness.Eventually(t, "the new Raft to list them", func(context.Context) error {
				again, _ := tryHTTP(ctx, httpClient, http.MethodGet, m.PeerURL+"/members", "")
				return expect(reply.body, again.body)
			})
		}

		var probe struct {
			OK  bool
			Now time.Time
		}
		require.NoError(t, json.Unmarshal([]byte(httpGet(t, m.PeerURL+"/raft/probing").body), &probe))
		require.True(t, probe.OK)
		require.WithinDuration(t, time.Now(), probe.Now, harness.Patience)
		c.Kill()
		for _, each := range c.Members {
			each.Wipe()
		}
	}
	for i, want := range answers[:2] {
		got := answers[2+i]
		require.Equal(t, want.status, got.status)
		require.Equal(t, want.body, got.body)
		for _, name := range []string{"Content-Type", "X-Etcd-Cluster-ID", "Allow"} {
			require.Equal(t, want.header.Get(name), got.header.Get(name), name)
		}
	}
}
