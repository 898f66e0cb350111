#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>

#include "daemons/frontend/request/call_context.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

enum class OnLearner : uint8_t { kRefuse, kServe };

// The RPCs that this front end serves, each behind the checks that etcd makes before any handler.
class Methods {
 public:
  explicit Methods(const CallContext& context);

  // Adds an RPC whose calls end by themselves. `path` must be in the table in requirements.cc.
  void Add(const std::string& path, HandlerFactory factory,
           OnLearner on_learner = OnLearner::kRefuse);
  // Adds an RPC whose calls last until the client or EndStreams ends them.
  void AddStream(const std::string& path, bool request_stream, HandlerFactory factory);

  // For a method that has been added. See net::Method.
  void MarkUrgent(const std::string& path) { table_.at(path).urgent = true; }

  // Ends the streams, now and from now on, with an error that sends clients to another member.
  void EndStreams();
  // Ends the streams that a diverged member may not serve.
  void OnDiverged();

  const CallContext& context() const { return context_; }
  const net::MethodTable& table() const { return table_; }

 private:
  class Stream;

  bool Admit(net::Call& call, OnLearner on_learner, const absl::Status& while_diverged) const;
  void CheckLeader();

  const CallContext& context_;
  net::MethodTable table_;
  // Each with whether it goes on while this member is diverged.
  absl::flat_hash_map<net::Call*, bool> streams_;
  Timer leader_timer_;
  int leaderless_checks_ = 0;
  bool stopping_ = false;
};

}  // namespace bulkhead::frontend
