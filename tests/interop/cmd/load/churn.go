package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	churnPeriods          = 7
	churnSamplesPerPeriod = 20
)

// compactPeriodically compacts all history at the end of each period but the last. It returns the largest size that
// the store had in each period.
func compactPeriodically(ctx context.Context, client *clientv3.Client, period time.Duration) (peaks [churnPeriods]int, err error) {
	var retried retries
	began := time.Now()
	for i := range peaks {
		var status *clientv3.StatusResponse
		for status == nil || time.Since(began) < time.Duration(i+1)*period {
			time.Sleep(period / churnSamplesPerPeriod)
			if status, err = statusOf(ctx, client); err != nil {
				return peaks, err
			}
			peaks[i] = max(peaks[i], int(status.DbSize))
		}
		if i == churnPeriods-1 {
			break
		}
		_, err = retried.time(ctx, func(ctx context.Context) error {
			_, err := client.Compact(ctx, status.Header.Revision)
			return err
		})
		if err != nil && !errors.Is(err, rpctypes.ErrCompacted) { // After a retry, or a period with no write.
			return peaks, fmt.Errorf("compacting: %w", err)
		}
	}
	return peaks, nil
}

// churn rewrites what fill wrote, in Txns of --span puts, for --duration, which it divides into periods between
// compactions. Its series is the Txns of the last period. Its facts are the store's peak size in the last two
// periods, and in the two before them.
func churn(o options, conns []*clientv3.Client) (report, error) {
	ctx, cancel := context.WithTimeout(context.Background(), o.duration+patience)
	defer cancel()
	period := o.duration / churnPeriods
	var peaks [churnPeriods]int
	compacted := make(chan error, 1)
	go func() {
		var err error
		peaks, err = compactPeriodically(ctx, conns[0], period)
		compacted <- err
	}()
	o.request, o.duration = "puts", o.duration-period
	earlier, err := repeat(o, conns)
	if err != nil {
		return earlier, err
	}
	o.duration = period
	r, err := repeat(o, conns)
	if err := errors.Join(err, <-compacted); err != nil {
		return r, err
	}
	r.Notes = append(r.Notes, earlier.Notes...)
	r.Notes = append(r.Notes, fmt.Sprint("the store's peak bytes in each period: ", peaks))
	r.Facts = map[string]int{
		"last_peak_bytes":    max(peaks[churnPeriods-1], peaks[churnPeriods-2]),
		"earlier_peak_bytes": max(peaks[churnPeriods-3], peaks[churnPeriods-4]),
	}

	all, err := window{options: o, client: conns[0], end: o.total}.get(ctx)
	if err != nil {
		return r, err
	}
	for index, kv := range all.Kvs {
		kv.Version = 1 // Every write is sealed as a first version.
		if !isVersion(&o, index, 1, kv) {
			return r, fmt.Errorf("wrong answer: %s is not as it was written", kv.Key)
		}
	}
	return r, nil
}
