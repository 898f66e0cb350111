package blackbox

import (
	"fmt"
	"slices"
	"strings"
)

func (c *checker) checkWatches() error {
	for i, watch := range c.Watches {
		if err := c.checkWatch(watch); err != nil {
			return fmt.Errorf("watch %d, of %q at %s from revision %d, %w", i, watch.Prefix, watch.Member, watch.Start, err)
		}
	}
	return nil
}

// checkWatch requires that each batch is exactly the next whole revisions of the log that concern the watch,
// and that progress is neither ahead of what has been delivered nor behind it.
func (c *checker) checkWatch(watch Watch) error {
	next := max(watch.Start, firstRevision+1) // The first revision that the watch has not accounted for.
	reached := int64(0)
	for _, batch := range watch.Batches {
		through := batch.Progress
		if len(batch.Events) > 0 {
			through = batch.Events[len(batch.Events)-1].Modified
		}
		if through > c.last() {
			return fmt.Errorf("reached revision %d at %v, but the last is %d", through, batch.Time, c.last())
		}
		want := c.eventsBetween(watch.Prefix, next, through)
		switch {
		case len(batch.Events) == 0 && len(want) > 0:
			return fmt.Errorf("claimed progress to %d at %v without having sent %+v", through, batch.Time, want[0])
		case len(batch.Events) == 0 && through < reached:
			return fmt.Errorf("reported progress %d at %v, after revision %d", through, batch.Time, reached)
		case !slices.EqualFunc(batch.Events, want, c.sameEvent):
			return fmt.Errorf("sent the wrong events at %v:\n got %+v\nwant %+v", batch.Time, batch.Events, want)
		}
		next, reached = max(next, through+1), through
	}
	if watch.Compacted != 0 && (watch.Compacted > c.Compacted || watch.Compacted < next) {
		return fmt.Errorf("was ended by a compaction at %d, but it was at %d and the highest was at %d", watch.Compacted, next, c.Compacted)
	}
	return nil
}

func (c *checker) eventsBetween(prefix string, from, through int64) (events []Event) {
	for revision := from; revision <= through; revision++ {
		for _, event := range c.eventsAt(revision) {
			if strings.HasPrefix(event.Key, prefix) {
				events = append(events, Event{event.KeyValue, c.storeAt(revision - 1).get(event.Key)})
			}
		}
	}
	return events
}

// sameEvent allows a previous value to be missing if a compaction may have taken it.
func (c *checker) sameEvent(got, want Event) bool {
	return got == want || (got == Event{KeyValue: want.KeyValue} && want.Modified <= c.Compacted)
}
