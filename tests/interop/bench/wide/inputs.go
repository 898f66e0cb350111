package wide

import (
	"bytes"
	"cmp"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// A band is the numbers from low to high, both included.
type band struct{ low, high int }

func (b band) pick(random *rand.Rand) int { return b.low + random.IntN(b.high-b.low+1) }

// keyRoot begins every key, so that one permission covers them all.
const keyRoot = "/wide/"

// inputs depend only on the seed, the scale and the case's name. So both servers get the same, and a case gets the
// same whether or not other cases run.
type inputs struct {
	random                     *rand.Rand
	scale                      float64
	clients, total, valueBytes int
	prefix                     string // Of the case's keys.
	order                      string
	salt                       uint64
	described                  []string
}

func newInputs(c Case, seed uint64, scale float64) *inputs {
	name := fnv.New64a()
	name.Write([]byte(c.name))
	random := rand.New(rand.NewPCG(seed, name.Sum64()))
	in := &inputs{random: random, scale: scale, salt: random.Uint64()}
	in.clients = cmp.Or(c.clients, one).pick(random)
	in.total = max(in.scaled(c.total), in.clients) // A small run keeps all its clients.
	in.valueBytes = cmp.Or(c.value, small).pick(random)
	in.prefix = keyRoot + c.name + "/" + strings.Repeat("k", random.IntN(32))
	in.order = []string{"ascending", "descending", "random"}[random.IntN(3)]
	in.describe("clients", in.clients)
	if c.value != (band{}) {
		in.describe("bytes", in.valueBytes)
	}
	return in
}

func (in *inputs) describe(name string, value any) {
	in.described = append(in.described, fmt.Sprintf("%s %v", name, value))
}

func (in *inputs) scaled(count int) int { return max(1, int(math.Round(float64(count)*in.scale))) }

// pick draws a further size of the case, and names it in the report.
func (in *inputs) pick(name string, b band) int {
	size := b.pick(in.random)
	in.describe(name, size)
	return size
}

// visit lists the numbers below count in the case's key order.
func (in *inputs) visit(count int) []int {
	in.describe("order", in.order)
	numbers := in.random.Perm(count)
	for i := range numbers {
		switch in.order {
		case "ascending":
			numbers[i] = i
		case "descending":
			numbers[i] = count - 1 - i
		}
	}
	return numbers
}

// key sorts as n does.
func (in *inputs) key(n int) []byte { return fmt.Appendf(nil, "%s%08x", in.prefix, n) }

// end is just after all the case's keys.
func (in *inputs) end() []byte { return []byte(clientv3.GetPrefixRangeEnd(in.prefix)) }

// noise is what values are cut from, so that making and checking them takes little CPU from the servers. It is far
// larger than the window of any compressor that they use.
var noise = sync.OnceValue(func() []byte {
	all := make([]byte, 64<<20)
	rand.NewChaCha8([32]byte{}).Read(all)
	return all
})

// value is random bytes that depend on n. The caller must not change them.
func (in *inputs) value(n int) []byte {
	start := rand.NewPCG(in.salt, uint64(n)).Uint64() % uint64(len(noise())-in.valueBytes)
	return noise()[start:][:in.valueBytes]
}

// expectPairs requires the keys from first on, each with its own value.
func (in *inputs) expectPairs(pairs []*mvccpb.KeyValue, first, count int) {
	expect(len(pairs) == count, "the number of keys")
	for i, pair := range pairs {
		expect(bytes.Equal(pair.Key, in.key(first+i)), "a key")
		expect(bytes.Equal(pair.Value, in.value(first+i)), "a value")
	}
}
