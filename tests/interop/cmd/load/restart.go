package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// How often to try a member that is starting. The client's own pause begins at a second.
const redialPause = 5 * time.Millisecond

// firstRead waits for a member to come up and answer a linearizable read of the last key that fill wrote. It
// reports when that was, in microseconds since the epoch.
func firstRead(o options, _ []*clientv3.Client) (report, error) {
	eagerly := grpc.WithConnectParams(grpc.ConnectParams{
		Backoff:           backoff.Config{BaseDelay: redialPause, Multiplier: 1, MaxDelay: redialPause},
		MinConnectTimeout: patience,
	})
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{o.endpoints}, Logger: zap.NewNop(),
		DialOptions: []grpc.DialOption{eagerly}})
	if err != nil {
		return report{}, err
	}
	if err := touch(o.readyFile); err != nil {
		return report{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for ; ; time.Sleep(redialPause) {
		answer, err := client.Get(ctx, o.bulkKey(o.total-1))
		switch {
		case err != nil && ctx.Err() != nil:
			return report{}, fmt.Errorf("no read has succeeded for %v: %w", patience, err)
		case err != nil:
			continue
		case len(answer.Kvs) != 1 || !isAsFilled(o, o.total-1, answer.Kvs[0]):
			return report{}, errors.New("wrong answer: the last key is not as it was written")
		}
		r := newReport(o.command, successes(nil, time.Second))
		r.Facts = map[string]int{"answered_at_us": int(time.Now().UnixMicro())}
		return r, nil
	}
}
