#include "daemons/frontend/watch/watch_meter.h"

#include <cstdint>
#include <utility>

#include "shared/base/wire.h"
#include "shared/metrics/metrics.h"

namespace bulkhead::frontend {
namespace {

const metrics::Gauge all_streams("etcd_debugging_mvcc_watch_stream_total", "Open watch streams.");
const metrics::Gauge all_watchers("etcd_debugging_mvcc_watcher_total", "Watchers.");
const metrics::Gauge all_lagging("etcd_debugging_mvcc_slow_watcher_total",
                                 "Watchers that are behind the newest revision.");
const metrics::Counter events_sent("etcd_debugging_mvcc_events_total", "Events sent to watchers.");

}  // namespace

WatchMeter::WatchMeter() { all_streams.Add(1); }

WatchMeter::~WatchMeter() {
  Update(0, 0);
  all_streams.Add(-1);
}

void WatchMeter::Update(size_t watchers, size_t lagging) {
  all_watchers.Add(static_cast<int64_t>(watchers - std::exchange(watchers_, watchers)));
  all_lagging.Add(static_cast<int64_t>(lagging - std::exchange(lagging_, lagging)));
}

void WatchMeter::CountEvents(std::string_view events) {
  size_t count = 0;
  for (wire::Field event; wire::TakeField(events, event);) ++count;
  events_sent.Add(count);
}

}  // namespace bulkhead::frontend
