#pragma once

#include <deque>
#include <functional>
#include <map>

#include "daemons/raft/protocol/wire_format.h"
#include "proto/bulkhead/ipc.pb.h"
#include "tests/sim/machine.h"

namespace bulkhead::sim {

// How the network behaves. All but the latency are probabilities.
struct Weather {
  Duration latency = std::chrono::milliseconds(1);
  double loss = 0;
  double duplication = 0;
  double straggling = 0;  // A message is overtaken, for up to several election timeouts.
  // That a message breaks its stream, and that one lost to a partition does.
  double reset = 0;
  double notice_partition = 0;
};

// Whole members on one thread. The same seed and the same calls give the same run.
class Cluster {
 public:
  // The founders are not started yet. They share `base`, apart from their names and URLs.
  Cluster(uint64_t seed, size_t founders, Config base);
  ~Cluster();

  Simulator& simulator() { return simulator_; }
  Checker& checker() { return checker_; }
  std::deque<Machine>& machines() { return machines_; }
  Machine& operator[](size_t number) { return machines_[number]; }
  Machine* Find(const std::string& url);
  // The one that leads in the highest term, or null.
  Machine* Leader();

  // A machine that is to join. It is not started.
  Machine& AddMachine();
  // Gives a joiner the flags that `member add` would print now.
  void ListMembersFor(Machine& machine);
  // A request about a machine's member, from a front end that believes all have started.
  ipcpb::Admin Change(logpb::MembershipChange::Kind kind, const Machine& machine,
                      bool is_learner = false) const;
  Id IdOf(const Machine& machine) const;

  // These stop early at a violation.
  void RunFor(Duration duration);
  bool RunUntil(const std::function<bool()>& done, Duration limit);

  Weather weather;
  std::map<raft::Kind, uint64_t> messages_sent;

 private:
  Simulator simulator_;
  Checker checker_;
  Config base_;
  std::deque<Machine> machines_;
};

}  // namespace bulkhead::sim
