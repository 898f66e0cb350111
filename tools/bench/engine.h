#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tools/bench/cluster.h"
#include "tools/bench/options.h"
#include "tools/bench/report.h"
#include "tools/bench/rpc.h"
#include "tools/bench/schedule.h"

namespace bulkhead::bench {

// Builds one client's requests, and checks the answers.
class Script {
 public:
  virtual ~Script() = default;

  // Builds the run's `index`th request, which goes out at once.
  virtual const Message& Request(uint64_t index) = 0;
  virtual Message& response() = 0;
  // Judges the response to the latest request.
  virtual absl::Status Check() = 0;
  // The index of the series in the report that counts the latest request.
  virtual size_t series() const { return 0; }
};

// One thread's share of a run. Nothing in it is locked, so it is touched by that thread alone
// while the engine runs.
class Worker {
 public:
  Worker(Duration timeout, size_t series_count);

  Loop& loop() { return loop_; }
  // Calls `start` on the worker's thread when the next phase begins.
  void AtStart(std::function<void()> start) { starts_.push_back(std::move(start)); }

  void CountSuccess(size_t series, TimePoint began, TimePoint now);
  void CountFailures(size_t series, const absl::Status& error, uint64_t count = 1);

 private:
  friend class Engine;

  void Run(TimePoint origin);

  Loop loop_;
  std::vector<std::function<void()>> starts_;
  std::vector<Stats> stats_;
  TimePoint origin_;
  std::atomic<uint64_t> counted_ = 0;  // Read by the progress bar.
};

// Runs clients over the cluster's connections, in one or more phases, and gathers their figures.
class Engine {
 public:
  Engine(const Options& options, const Cluster& cluster, std::vector<std::string> series_names);
  ~Engine();

  // Clients and streams are numbered from zero, and take the connections in turn.
  Connection& ConnectionOf(size_t number) { return cluster_.connection(number % options_.conns); }
  Worker& WorkerOf(size_t number) { return *workers_[number % options_.conns % workers_.size()]; }

  // Adds --clients clients to the next phase. They share the --total requests of schedule(), and
  // each sends a request when its previous request is answered. A timeout abandons the schedule.
  void AddClients(Method method, const std::function<std::unique_ptr<Script>(size_t)>& new_script);
  const Schedule& schedule() const { return schedule_; }

  // Returns when nothing is in progress any more. On a terminal, it meanwhile shows how many of
  // the `expected` operations have been counted.
  void RunPhase(const std::string& label, uint64_t expected);

  Report MakeReport() const;

 private:
  class Client;

  uint64_t Counted() const;

  const Options& options_;
  const Cluster& cluster_;
  const std::vector<std::string> series_names_;
  Schedule schedule_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::vector<std::unique_ptr<Client>> clients_;
};

}  // namespace bulkhead::bench
