// Command bench is the program behind scripts/bench, which builds it and calls it twice:
//
//	bench needs ROOT ARGUMENT...   checks the command line, and lists what must be built for it
//	bench run ROOT ARGUMENT...     runs it
//
// ROOT is the repository, and the arguments are the script's.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"bulkhead/tests/interop/bench"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) < 2 || (args[0] != "needs" && args[0] != "run") {
		return errors.New("run this through scripts/bench")
	}
	options, err := bench.ParseOptions(args[1], args[2:])
	switch running := args[0] == "run"; {
	case errors.Is(err, bench.ErrHelp):
		if running {
			fmt.Print(bench.Usage())
		}
		return nil
	case err != nil:
		return err
	case running:
		return bench.Run(options)
	}
	fmt.Println(strings.Join(options.Needs(), " "))
	return nil
}
