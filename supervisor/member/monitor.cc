#include "supervisor/member/monitor.h"

#include <ctime>
#include <nlohmann/json.hpp>
#include <utility>

#include "shared/base/log.h"
#include "shared/base/random.h"
#include "shared/metrics/board.h"
#include "shared/metrics/names.h"
#include "supervisor/member/disk_meter.h"

namespace bulkhead::supervisor {
namespace {

namespace names = metrics::names;

const metrics::Family<metrics::StateGauge> last_crash(names::kLastCrash,
                                                      "When a process last ended unasked.",
                                                      {"component"});

absl::StatusOr<int> JoinBoard(Daemons& daemons) {
  const auto& files = daemons.shared_files();
  if (!files.contains(names::kBoardFile) || !metrics::IsBoard(files.at(names::kBoardFile).get())) {
    absl::StatusOr<Fd> board = metrics::CreateBoard();
    if (!board.ok()) return board.status();
    daemons.Share(names::kBoardFile, *std::move(board));
  }
  const int board = files.at(names::kBoardFile).get();
  const absl::Status status = metrics::JoinBoard(board, "supervisor", RandomId());
  return status.ok() ? absl::StatusOr<int>(board) : status;
}

// The reply to `bulkheadctl top`. It holds totals; top shows the difference between two samples.
std::string TopSample() {
  const metrics::Reading reading = metrics::ReadMember();
  nlohmann::json processes = nlohmann::json::array();
  for (const metrics::ProcessReading& process : reading.processes) {
    if (process.pid == 0) continue;
    uint64_t ring_bytes = 0;
    for (const auto& [from, bytes] : process.waiting_bytes) ring_bytes += bytes;
    processes.push_back({{"name", process.component},
                         {"pid", process.pid},
                         {"cpu_seconds", process.usage.cpu_seconds},
                         {"resident_bytes", process.usage.resident_bytes},
                         {"ring_bytes", ring_bytes},
                         {"heartbeat_delay_seconds", metrics::Seconds(process.heartbeat_delay)}});
  }
  const nlohmann::json sample = {
      {"clock_seconds", metrics::Seconds(Clock::now().time_since_epoch())},
      {"processes", processes},
      {"is_leader", reading.Value(names::kIsLeader) != 0},
      {"syncs", reading.Count(names::kWalSync)},
      {"sync_seconds", reading.Value(names::kWalSync)},
      {"disk_wait_seconds", reading.Value(names::kDiskWait)},
      {"committed", reading.Value(names::kCommitted)},
      {"apply_lag", reading.ApplyLag()}};
  return sample.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace

void Monitor::Open(EventLoop& loop, const Config& config, int runtime_dir, Daemons& daemons,
                   OperatorServer& operators) {
  operators.Handle(
      "top", [](const auto& /*request*/, Caller caller) { caller.Reply({.text = TopSample()}); });
  const absl::StatusOr<int> board = JoinBoard(daemons);
  if (!board.ok()) {
    return log::Warn("going on without shared metrics or traces", {{"error", board.status()}});
  }
  AddCounters(daemons);
  StartDiskMeter(config);
  loop.AtTurnEnd([this, &daemons] { UpdateCounters(daemons); });
  if (config.enable_distributed_tracing) exporter_.emplace(loop, config, runtime_dir, *board);
}

void Monitor::OnExit(const Child& child, pid_t /*pid*/, bool planned) {
  if (!planned) last_crash.With({child.name()}).Set(std::time(nullptr));
}

void Monitor::AddCounters(Daemons& daemons) {
  metrics::Reading before = metrics::ReadMember();  // What an earlier supervisor counted.
  const auto add = [&](ipc::Component component, uint64_t Slot::*count, const char* name,
                       const char* help) {
    const char* const label = control::ComponentName(component);
    const std::vector<double>& cells = before.values[name].series[{label}];
    counters_.push_back({component, count,
                         metrics::Family<metrics::Counter>(name, help, {"component"}).With({label}),
                         cells.empty() ? 0 : static_cast<uint64_t>(cells.front())});
  };
  for (const Slot& slot : daemons.slots()) {
    if (!counters_.empty() && counters_.back().component == slot.component) continue;
    add(slot.component, &Slot::restarts, "bulkhead_component_restarts_total",
        "Times that a process was replaced, as planned or not.");
    add(slot.component, &Slot::crashes, names::kCrashes, "Times that a process ended unasked.");
  }
}

void Monitor::UpdateCounters(Daemons& daemons) {
  for (SlotCounter& each : counters_) {
    uint64_t total = 0;
    for (const Slot& slot : daemons.slots()) {
      if (slot.component == each.component) total += slot.*each.count;
    }
    if (total > each.counted) each.counter.Add(total - each.counted);
    each.counted = total;
  }
}

}  // namespace bulkhead::supervisor
