#include "daemons/applier/query/read_only_txn.h"

#include <algorithm>
#include <array>

#include "daemons/applier/state/transaction.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

// Both branches are prepared at the start, because only the applier's thread may use the store.
class ReadOnlyTxnJob : public ReadJob {
 public:
  ReadOnlyTxnJob(const pb::TxnRequest& request, Compares compares, Store& store, Kv& kv,
                 const Header& header)
      : compares_(std::move(compares)) {
    for (const bool succeeded : {false, true}) {
      Response response;
      Branch& branch = branches_[succeeded];
      branch.status = AnswerBranch(request, succeeded, store, kv, response);
      branch.job = response.TakeJob(header, /*took_effect=*/false);
    }
  }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    compares_.Step(view, budget);
    const std::optional<bool> succeeded = compares_.result();
    if (!succeeded) return std::nullopt;
    const Branch& branch = branches_[*succeeded];
    return branch.status.ok() ? branch.job->Step(view, budget) : Output::Error(branch.status);
  }

  size_t HeldBytes() const override {
    return branches_[0].job->HeldBytes() + branches_[1].job->HeldBytes();
  }

 private:
  struct Branch {
    absl::Status status;
    std::unique_ptr<ReadJob> job;
  };

  Compares compares_;
  std::array<Branch, 2> branches_;
};

}  // namespace

bool IsReadOnly(const pb::TxnRequest& request) {
  const auto reads = [](const pb::RequestOp& op) { return op.has_request_range(); };
  return std::ranges::all_of(request.success(), reads) &&
         std::ranges::all_of(request.failure(), reads);
}

absl::Status AnswerBranch(const pb::TxnRequest& request, bool succeeded, Store& store, Kv& kv,
                          Response& response) {
  Transaction transaction(store, kv);
  transaction.Begin(request, succeeded, &response);
  // There are at most --max-txn-ops ranges, and any that could be long is left for a ReadJob.
  Budget budget = Budget::Unlimited();
  transaction.Step(budget);
  return transaction.status();
}

std::unique_ptr<ReadJob> NewReadOnlyTxnJob(const pb::TxnRequest& request, Compares compares,
                                           Store& store, Kv& kv, const Header& header) {
  return std::make_unique<ReadOnlyTxnJob>(request, std::move(compares), store, kv, header);
}

}  // namespace bulkhead::applier
