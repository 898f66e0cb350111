package main

// Single requests that cover all that fill wrote.

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// once makes a command of a request, which says how long it took without its checks.
func once(request func(context.Context, options, *clientv3.Client) (time.Duration, error)) command {
	return func(o options, conns []*clientv3.Client) (report, error) {
		return timed(o.command, 1, func(ctx context.Context, _ int) ([]time.Duration, error) {
			took, err := request(ctx, o, conns[0])
			return []time.Duration{took}, err
		})
	}
}

func hashKV(ctx context.Context, o options, client *clientv3.Client) (time.Duration, error) {
	began := time.Now()
	answer, err := client.HashKV(ctx, client.Endpoints()[0], o.revision)
	if err == nil && (answer.Hash == 0 || answer.HashRevision != o.revision) {
		err = errors.New("wrong answer: no hash of --revision")
	}
	return time.Since(began), err
}

// snapshot receives a snapshot into memory, so that the client's disk plays no part. It must end with its SHA-256.
func snapshot(ctx context.Context, o options, client *clientv3.Client) (time.Duration, error) {
	began := time.Now()
	stream, err := etcdserverpb.NewMaintenanceClient(client.ActiveConnection()).Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
	var blobs [][]byte
	for err == nil {
		var response *etcdserverpb.SnapshotResponse
		response, err = stream.Recv()
		blobs = append(blobs, response.GetBlob())
	}
	took := time.Since(began)
	if err != io.EOF {
		return 0, err
	}
	file := bytes.Join(blobs, nil)
	body := file[:max(0, len(file)-sha256.Size)]
	if sum := sha256.Sum256(body); len(body) < o.total*o.valSize || !bytes.HasSuffix(file, sum[:]) {
		return 0, fmt.Errorf("wrong answer: a snapshot of %d bytes is too short, or lacks its checksum", len(file))
	}
	return took, nil
}

func deleteAll(ctx context.Context, o options, client *clientv3.Client) (time.Duration, error) {
	began := time.Now()
	answer, err := client.Delete(ctx, o.keyPrefix, clientv3.WithPrefix())
	took := time.Since(began)
	if err != nil {
		return 0, err
	}
	left, err := client.Get(ctx, o.keyPrefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err == nil && (answer.Deleted != int64(o.total) || left.Count != 0) {
		err = fmt.Errorf("wrong answer: %d of %d keys were deleted, and %d are left", answer.Deleted, o.total, left.Count)
	}
	return took, err
}
