package bench

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"bulkhead/tests/interop/bench/report"
	"bulkhead/tests/interop/bench/wide"
	"bulkhead/tests/interop/bench/workload"
)

const usage = `Measures Bulkhead beside etcd on this machine, and prints a Markdown table of the ratios.

Usage: scripts/bench [FLAG...] [WORKLOAD...]

  --pairs N             Run each workload N times on each server, in turn. Default: 3, and 1 for wide.
  --client cpp|go       Load from bulkhead-bench (default), or from etcd's official Go client.
                        Only for: %s.
  --only bulkhead|etcd  Run one server only, to profile it.
  --scale FACTOR        Multiply the amount of work, such as by 0.1 for a quick look.
  --seed N              Pick the sizes, client counts and key orders of wide. Default: random.
  --cases PATTERN,...   Run only these cases of wide, such as 'put*,json-get'.
  --dir DIR             Keep the members' data on this folder's disk. Default: build/.
  --figures FILE        Keep the runs in FILE, in place of earlier ones of the same workload and
                        client, and report on all that it holds.
  --no-run              Only report on --figures, or only --publish.
  --chart FILE          Also draw the ratios against their targets, as SVG.
  --publish             Merge the runs into docs/performance.jsonl, and write the tables and the
                        chart in docs/ from that.

Workloads that run by default: %s.
Only by name, since they are long: %s.
A pattern such as 'neighbour-*' or 'store-*' names a group.

docs/benchmarking.md explains the method.
`

func workloadNames(matches func(workload.Workload) bool) (names []string) {
	for _, w := range workload.All {
		if matches(w) {
			names = append(names, w.Name)
		}
	}
	return names
}

func isLong(w workload.Workload) bool    { return w.Long }
func isWide(w workload.Workload) bool    { return w.Name == report.Wide }
func isDefault(w workload.Workload) bool { return !w.Long }

// Usage is the text of --help.
func Usage() string {
	list := func(matches func(workload.Workload) bool) string { return strings.Join(workloadNames(matches), ", ") }
	return fmt.Sprintf(usage, list(func(w workload.Workload) bool { return w.Client == "" }), list(isDefault), list(isLong))
}

// ErrHelp is what ParseOptions returns for --help.
var ErrHelp = errors.New("help was asked for")

const allCases = "*"

// Options are the command line of scripts/bench.
type Options struct {
	root                   string // Of the repository.
	workloads              []workload.Workload
	servers                []string
	client                 string
	pairs                  int // Zero if not given.
	seed                   uint64
	cases                  string
	scale                  float64
	dir                    string
	figuresFile, chartFile string // Empty if not given.
	noRun, publish         bool
}

// ParseOptions checks a command line, in which flags and workloads may come in any order. root is the repository.
func ParseOptions(root string, args []string) (Options, error) {
	o := Options{root: root, servers: []string{report.Bulkhead, report.Etcd}, client: workload.Cpp, scale: 1,
		seed: 1 + rand.Uint64N(999_999), cases: allCases, dir: filepath.Join(root, "build")}
	for i := 0; i < len(args); i++ {
		var err error
		switch arg := args[i]; {
		case arg == "-h" || arg == "--help":
			err = ErrHelp
		case arg == "--no-run":
			o.noRun = true
		case arg == "--publish":
			o.publish = true
		case strings.HasPrefix(arg, "-"):
			flag, value, joined := strings.Cut(arg, "=")
			if !joined && i+1 < len(args) {
				i++
				value = args[i]
			}
			err = o.set(flag, value)
		case len(workload.Matching(arg)) > 0:
			o.workloads = append(o.workloads, workload.Matching(arg)...)
		default:
			names := append(workloadNames(isDefault), workloadNames(isLong)...)
			err = fmt.Errorf("no workload '%s'; there are: %s", arg, strings.Join(names, " "))
		}
		if err != nil {
			return o, err
		}
	}
	if !o.noRun && len(o.workloads) == 0 {
		o.workloads = slices.DeleteFunc(slices.Clone(workload.All), isLong)
	}
	return o, o.check()
}

var decimal = regexp.MustCompile(`^[0-9]*\.?[0-9]+$`)

func (o *Options) set(flag, value string) (err error) {
	require := func(ok bool, what string) error {
		if ok {
			return nil
		}
		return fmt.Errorf("%s must be %s, not '%s'", flag, what, value)
	}
	switch flag {
	case "--pairs":
		o.pairs, err = strconv.Atoi(value)
		return require(err == nil && 1 <= o.pairs && o.pairs <= 9999, "from 1 to 9999")
	case "--seed":
		o.seed, err = strconv.ParseUint(value, 10, 64)
		return require(err == nil, "a whole number")
	case "--cases":
		o.cases = value
		for pattern := range strings.SplitSeq(value, ",") {
			if len(wide.Select(pattern)) == 0 {
				return fmt.Errorf("no case '%s'; there are: %s", pattern, strings.Join(wide.Names(), " "))
			}
		}
	case "--client":
		o.client = value
		return require(value == workload.Cpp || value == workload.Go, "cpp or go")
	case "--only":
		o.servers = []string{value}
		return require(value == report.Bulkhead || value == report.Etcd, "bulkhead or etcd")
	case "--scale":
		o.scale, err = strconv.ParseFloat(value, 64)
		return require(err == nil && decimal.MatchString(value) && o.scale > 0, "above 0")
	case "--dir":
		if !isFolder(value) {
			return fmt.Errorf("--dir: '%s' is not a folder", value)
		}
		o.dir, err = filepath.Abs(value)
	case "--figures":
		o.figuresFile, err = outputFile(flag, value)
	case "--chart":
		o.chartFile, err = outputFile(flag, value)
	default:
		err = fmt.Errorf("unknown flag %s; see --help", flag)
	}
	return err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// outputFile follows a symbolic link, so that replacing the file does not replace the link.
func outputFile(flag, path string) (string, error) {
	if path == "" || isFolder(path) || unix.Access(filepath.Dir(path), unix.W_OK) != nil {
		return "", fmt.Errorf("%s: cannot write a file at '%s'", flag, path)
	}
	target, _ := filepath.EvalSymlinks(path)
	return cmp.Or(target, path), nil
}

// check finds mistakes before anything is built or run, and before a wrong --figures is overwritten.
func (o Options) check() error {
	earlier, err := report.Read(o.figuresFile)
	switch {
	case err != nil:
		return fmt.Errorf("--figures: %w", err)
	case o.noRun && len(earlier) == 0 && (!o.publish || o.figuresFile != ""):
		return errors.New("--no-run needs a --figures file with runs in it")
	case o.noRun && len(o.workloads) > 0:
		return errors.New("--no-run takes no workloads")
	case o.cases != allCases && !slices.ContainsFunc(o.workloads, isWide):
		return errors.New("--cases is only for the workload wide")
	case o.cases != allCases && o.publish:
		return errors.New("--publish is only for runs of all the cases")
	case o.publish && (o.scale != 1 || !report.AtFullScale(earlier)):
		return errors.New("--publish is only for runs at --scale 1")
	}
	return nil
}

func (o Options) clientOf(w workload.Workload) string { return cmp.Or(w.Client, o.client) }

// Needs lists what scripts/bench must build or install for this run.
func (o Options) Needs() []string {
	if o.noRun {
		return nil
	}
	needs := append([]string{"packages"}, o.servers...)
	for _, w := range o.workloads {
		needs = append(needs, w.Needs...)
		switch client := o.clientOf(w); {
		case isWide(w): // It makes its own requests.
		case client == workload.Go:
			needs = append(needs, "load")
		case client == workload.Cpp:
			needs = append(needs, "bulkhead-bench")
		case client == workload.H2load && slices.Contains(o.servers, report.Bulkhead):
			needs = append(needs, "bulkhead-floor")
		}
	}
	slices.Sort(needs)
	return slices.Compact(needs)
}
