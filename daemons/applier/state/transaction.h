#pragma once

#include <absl/status/status.h>

#include <optional>
#include <vector>

#include "daemons/applier/state/compares.h"
#include "daemons/applier/state/kv.h"

namespace bulkhead::applier {

// Carries out a Txn or a DeleteRange, in as many steps as it needs.
//
// There are two passes. The first evaluates the compares and checks the chosen operations against
// the state before the transaction, and may fail. The second writes, and cannot fail.
class Transaction {
 public:
  Transaction(Store& store, Kv& kv) : store_(store), kv_(kv) {}

  // The arguments must last until it has finished. A null response is not built.
  void Begin(const etcdserverpb::TxnRequest& request, Response* response);
  // Runs one branch, whatever the compares.
  void Begin(const etcdserverpb::TxnRequest& request, bool succeeded, Response* response);
  void Begin(const etcdserverpb::DeleteRangeRequest& request, Response* response);
  // Returns false if the budget ran out first. The store's entry may then be suspended.
  bool Step(Budget& budget);
  // Once it has finished. After an error nothing has changed.
  const absl::Status& status() const { return status_; }

 private:
  using Ops = google::protobuf::RepeatedPtrField<etcdserverpb::RequestOp>;

  // A transaction that is being planned.
  struct Frame {
    const etcdserverpb::TxnRequest* request = nullptr;
    const Ops* ops = nullptr;  // The chosen branch, once the compares are decided.
    int next = 0;
  };
  // The chosen path through the nested transactions, flattened.
  struct Action {
    enum class Kind : uint8_t { kSucceed, kRunOp, kOpenNested, kCloseNested };

    Kind kind{};
    const etcdserverpb::RequestOp* op = nullptr;
  };

  void Reset(Response* response);
  bool Plan(Budget& budget);
  bool Decide(Frame& frame, Budget& budget);
  void Choose(Frame& frame, bool succeeded);
  absl::Status Check(const etcdserverpb::RequestOp& op);
  bool Run(Budget& budget);
  bool RunOp(const etcdserverpb::RequestOp& op, Budget& budget);
  void Open(const etcdserverpb::RequestOp& op);
  void Close(int64_t revision);

  Store& store_;
  Kv& kv_;
  Response* response_ = nullptr;
  absl::Status status_;
  std::vector<Frame> frames_;
  std::optional<Compares> compares_;
  std::vector<Action> actions_;
  size_t next_action_ = 0;
  bool is_long_ = false;
  std::optional<Kv::Deletion> deletion_;
  std::vector<size_t> opened_;  // What Response::Open has returned.
};

}  // namespace bulkhead::applier
