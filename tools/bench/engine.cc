#include "tools/bench/engine.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <cstdio>
#include <future>
#include <utility>

namespace bulkhead::bench {
namespace {

constexpr Duration kRedrawInterval = std::chrono::milliseconds(100);
constexpr const char* kClearLine = "\r\x1b[K";

}  // namespace

Worker::Worker(Duration timeout, size_t series_count) : loop_(timeout), stats_(series_count) {}

void Worker::CountSuccess(size_t series, TimePoint began, TimePoint now) {
  stats_[series].AddSuccess(now - origin_, now - began);
  counted_.fetch_add(1, std::memory_order_relaxed);
}

void Worker::CountFailures(size_t series, const absl::Status& error, uint64_t count) {
  stats_[series].AddFailures(Clock::now() - origin_, error, count);
  counted_.fetch_add(count, std::memory_order_relaxed);
}

void Worker::Run(TimePoint origin) {
  origin_ = origin;
  for (const auto& start : std::exchange(starts_, {})) start();
  loop_.Run();
}

class Engine::Client {
 public:
  Client(Worker& worker, Connection& connection, Method method, Schedule& schedule,
         std::unique_ptr<Script> script)
      : worker_(worker),
        schedule_(schedule),
        script_(std::move(script)),
        rpc_(worker.loop().NewRpc(connection, method,
                                  [this](const absl::Status& status) { OnAnswer(status); })),
        timer_(worker.loop().NewTimer([this] { Send(); })) {
    worker.AtStart([this] { TakeTurn(Clock::now()); });
  }

 private:
  void TakeTurn(TimePoint now) {
    const std::optional<Schedule::Turn> turn = schedule_.Take(now);
    if (!turn) return;
    index_ = turn->index;
    turn->due <= now ? Send() : timer_.Start(turn->due - now);
  }

  void Send() {
    const Message& request = script_->Request(index_);
    sent_ = Clock::now();
    rpc_.Start(&request, script_->response());
  }

  void OnAnswer(const absl::Status& status) {
    const TimePoint now = Clock::now();
    if (const absl::Status verdict = status.ok() ? script_->Check() : status; verdict.ok()) {
      worker_.CountSuccess(script_->series(), sent_, now);
    } else {
      worker_.CountFailures(script_->series(), verdict);
    }
    // A server that has hung would otherwise cost a timeout for every request that is left.
    if (rpc_.timed_out()) schedule_.Abandon();
    schedule_.Finish(now);
    TakeTurn(now);
  }

  Worker& worker_;
  Schedule& schedule_;
  const std::unique_ptr<Script> script_;
  Rpc& rpc_;
  dial::Timer& timer_;
  uint64_t index_ = 0;
  TimePoint sent_;
};

Engine::Engine(const Options& options, const Cluster& cluster,
               std::vector<std::string> series_names)
    : options_(options),
      cluster_(cluster),
      series_names_(std::move(series_names)),
      schedule_(options.total, options.rate) {
  while (workers_.size() < std::min(options.threads, options.conns)) {
    workers_.push_back(std::make_unique<Worker>(options.request_timeout, series_names_.size()));
  }
}

Engine::~Engine() = default;

void Engine::AddClients(Method method,
                        const std::function<std::unique_ptr<Script>(size_t)>& new_script) {
  for (size_t i = 0; i < options_.clients; ++i) {
    clients_.push_back(
        std::make_unique<Client>(WorkerOf(i), ConnectionOf(i), method, schedule_, new_script(i)));
  }
}

void Engine::RunPhase(const std::string& label, uint64_t expected) {
  const uint64_t counted_before = Counted();
  const TimePoint origin = Clock::now();
  std::vector<std::future<void>> threads;
  threads.reserve(workers_.size());
  for (const auto& worker : workers_) {
    threads.push_back(std::async(std::launch::async, &Worker::Run, worker.get(), origin));
  }
  const bool is_terminal = isatty(STDERR_FILENO) == 1;
  for (std::future<void>& thread : threads) {
    while (is_terminal && thread.wait_for(kRedrawInterval) == std::future_status::timeout) {
      const std::string bar =
          FormatProgress(label, Counted() - counted_before, expected, Clock::now() - origin);
      std::fputs((kClearLine + bar).c_str(), stderr);
    }
    thread.get();
  }
  if (is_terminal) std::fputs(kClearLine, stderr);
}

uint64_t Engine::Counted() const {
  uint64_t total = 0;
  for (const auto& worker : workers_) total += worker->counted_.load(std::memory_order_relaxed);
  return total;
}

Report Engine::MakeReport() const {
  Report report;
  for (size_t i = 0; i < series_names_.size(); ++i) {
    report.series.push_back({.name = series_names_[i]});
    for (const auto& worker : workers_) report.series[i].stats.Merge(worker->stats_[i]);
  }
  if (const uint64_t unsent = schedule_.Untaken(); unsent > 0) {
    report.problems.push_back(absl::StrCat("gave up with ", unsent, " requests unsent"));
  }
  return report;
}

}  // namespace bulkhead::bench
