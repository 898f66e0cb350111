#include "daemons/applier/state/transaction.h"

#include "shared/api/errors.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {

namespace pb = etcdserverpb;

void Transaction::Reset(Response* response) {
  response_ = response;
  status_ = absl::OkStatus();
  frames_.clear();
  compares_.reset();
  actions_.clear();
  next_action_ = 0;
  is_long_ = false;
  deletion_.reset();
  opened_.clear();
}

void Transaction::Begin(const pb::TxnRequest& request, Response* response) {
  Reset(response);
  frames_.push_back({&request});
}

void Transaction::Begin(const pb::TxnRequest& request, bool succeeded, Response* response) {
  Begin(request, response);
  Choose(frames_.back(), succeeded);
}

void Transaction::Begin(const pb::DeleteRangeRequest& request, Response* response) {
  Reset(response);
  if (!request.range_end().empty()) store_.BeginLongEntry();
  deletion_ = kv_.BeginDelete(request);
}

bool Transaction::Step(Budget& budget) {
  if (!frames_.empty()) {
    if (!Plan(budget)) return false;
    if (!status_.ok()) return true;
    is_long_ |= !budget.Covers(actions_.size());
    if (is_long_) store_.BeginLongEntry();
  }
  if (actions_.empty() && deletion_) return kv_.RunDelete(*deletion_, response_, budget);
  return Run(budget);
}

// ---- The first pass ----

bool Transaction::Plan(Budget& budget) {
  while (!frames_.empty()) {
    if (budget.exhausted()) return false;
    Frame& frame = frames_.back();
    if (frame.ops == nullptr && !Decide(frame, budget)) return false;
    if (frame.next == frame.ops->size()) {
      frames_.pop_back();
      if (!frames_.empty()) actions_.push_back({Action::Kind::kCloseNested});
      continue;
    }
    const pb::RequestOp& op = frame.ops->Get(frame.next++);
    if (op.has_request_txn()) {
      actions_.push_back({Action::Kind::kOpenNested, &op});
      frames_.push_back({&op.request_txn()});
      continue;
    }
    actions_.push_back({Action::Kind::kRunOp, &op});
    const pb::PutRequest& put = op.request_put();
    if (put.ignore_value() || put.ignore_lease()) budget.SpendOnLookup(0);
    status_ = Check(op);
    if (!status_.ok()) frames_.clear();
  }
  return true;
}

bool Transaction::Decide(Frame& frame, Budget& budget) {
  if (!compares_) compares_.emplace(*frame.request, store_, budget);
  if (!compares_->result()) compares_->Step(store_.Read(), budget);
  const std::optional<bool> succeeded = compares_->result();
  if (!succeeded) return false;
  compares_.reset();
  Choose(frame, *succeeded);
  return true;
}

void Transaction::Choose(Frame& frame, bool succeeded) {
  frame.ops = succeeded ? &frame.request->success() : &frame.request->failure();
  if (succeeded) actions_.push_back({Action::Kind::kSucceed});
}

absl::Status Transaction::Check(const pb::RequestOp& op) {
  switch (op.request_case()) {
    case pb::RequestOp::kRequestRange:
      return kv_.CheckRangeInTxn(op.request_range());
    case pb::RequestOp::kRequestPut:
      return kv_.CheckPut(op.request_put());
    case pb::RequestOp::kRequestDeleteRange:
      is_long_ |= !op.request_delete_range().range_end().empty();
      return absl::OkStatus();
    default:
      return errors::kKeyNotFound;
  }
}

// ---- The second pass ----

bool Transaction::Run(Budget& budget) {
  for (; next_action_ < actions_.size(); ++next_action_) {
    if (is_long_ && budget.exhausted()) return false;
    const Action& action = actions_[next_action_];
    switch (action.kind) {
      case Action::Kind::kSucceed:
        if (response_ == nullptr) break;
        wire::AppendNumber(response_->bytes(), pb::TxnResponse::kSucceededFieldNumber, 1);
        break;
      case Action::Kind::kRunOp:
        if (!RunOp(*action.op, budget)) return false;
        break;
      case Action::Kind::kOpenNested:
        Open(*action.op);
        break;
      case Action::Kind::kCloseNested:
        Close(/*revision=*/0);
        break;
    }
  }
  return true;
}

bool Transaction::RunOp(const pb::RequestOp& op, Budget& budget) {
  if (!deletion_) Open(op);
  if (op.has_request_delete_range()) {
    if (!deletion_) deletion_ = kv_.BeginDelete(op.request_delete_range());
    if (!kv_.RunDelete(*deletion_, response_, budget)) return false;
    deletion_.reset();
  } else if (op.has_request_put()) {
    kv_.RunPut(op.request_put(), response_);
    budget.SpendOnLookup(op.request_put().value().size());
  } else {
    if (response_ != nullptr) kv_.RunRange(op.request_range(), *response_);
    budget.SpendOnLookup(0);
  }
  Close(store_.revision());
  return true;
}

void Transaction::Open(const pb::RequestOp& op) {
  if (response_ == nullptr) return;
  opened_.push_back(response_->Open(pb::TxnResponse::kResponsesFieldNumber));
  // A ResponseOp numbers its alternatives as a RequestOp does.
  opened_.push_back(response_->Open(op.request_case()));
}

void Transaction::Close(int64_t revision) {
  if (response_ == nullptr) return;
  // Last, because only now is the revision known. Fields may come in any order.
  Header{.revision = revision}.AppendTo(response_->bytes());
  for (int level = 0; level < 2; ++level) {
    response_->Close(opened_.back());
    opened_.pop_back();
  }
}

}  // namespace bulkhead::applier
