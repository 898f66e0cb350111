// Command etcd is the reference server: etcd itself, at the version in go.mod, with its own command line.
package main

import (
	"os"

	"go.etcd.io/etcd/server/v3/etcdmain"
)

func main() { etcdmain.Main(os.Args) }
