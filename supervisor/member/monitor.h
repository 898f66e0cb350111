#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shared/metrics/metrics.h"
#include "supervisor/member/daemons.h"
#include "supervisor/member/operator_server.h"
#include "supervisor/member/trace_exporter.h"
#include "supervisor/process/observer.h"

namespace bulkhead::supervisor {

// The supervisor's part in monitoring: the metrics' memory, the counts of restarts, disk use, the
// answer to `bulkheadctl top`, and the trace exporter. Nothing that fails here stops the member.
class Monitor : public Observer {
 public:
  // Call it after Daemons::Restore, if there was a re-exec, and before any daemon starts.
  void Open(EventLoop& loop, const Config& config, int runtime_dir, Daemons& daemons,
            OperatorServer& operators);

  void OnExit(const Child& child, pid_t pid, bool planned) override;
  void OnStopping() override { exporter_.reset(); }

 private:
  // A metric that follows the sum of one Slot field over the slots of one component.
  struct SlotCounter {
    ipc::Component component;
    uint64_t Slot::*count;
    metrics::Counter counter;
    uint64_t counted;
  };

  void AddCounters(Daemons& daemons);
  void UpdateCounters(Daemons& daemons);

  std::vector<SlotCounter> counters_;
  std::optional<TraceExporter> exporter_;
};

}  // namespace bulkhead::supervisor
