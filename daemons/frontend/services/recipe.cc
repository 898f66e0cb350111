#include "daemons/frontend/services/recipe.h"

#include <algorithm>

#include "proto/etcd/lease.pb.h"
#include "shared/api/divergence_errors.h"
#include "shared/net/refusals.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

constexpr int64_t kGrantedTtlSeconds = 60;

}  // namespace

Recipe::~Recipe() {
  if (!must_remove_key_) return;
  if (create_revision_ == 0) {
    if (writing_) key_cleaner_.RemoveIfWritten(place(), step_->undelivered());
  } else if (written_at_ == create_revision_) {
    key_cleaner_.Remove(place(), written_at_);
  } else {
    // Another call created the key. That call can be granted without a rewrite, so it may hold the
    // lock.
    key_cleaner_.RemoveIfWaiting(place());
  }
}

void Recipe::Call(std::string_view path, const google::protobuf::MessageLite& request,
                  std::function<void(std::string_view)> next, InDoubtHandler on_in_doubt) {
  step_.emplace(
      methods_.context().loop, methods_.context().member, methods_.table(), credentials_, path,
      request,
      [this, next = std::move(next)](const absl::Status& status, std::string_view response) {
        if (status.ok()) return next(response);
        // Fail would drop the code that sends the client to another member.
        if (step_->ended_while_diverged()) return call_.Finish(errors::kDiverged);
        Fail(ToStd(status.message()));
      },
      call_.account(), std::move(on_in_doubt));
  if (!call_.HasRoom()) step_->Hold(true);
}

void Recipe::Watch(const std::string& key, const std::string& range_end, int64_t start_revision,
                   std::function<void(pb::WatchResponse&)> next) {
  pb::WatchRequest request;
  request.mutable_create_request()->set_key(key);
  request.mutable_create_request()->set_range_end(range_end);
  request.mutable_create_request()->set_start_revision(start_revision);
  Ask<pb::WatchResponse>("/etcdserverpb.Watch/Watch", request,
                         [this, next = std::move(next)](pb::WatchResponse& response) {
                           if (!response.cancel_reason().empty())
                             return Fail(response.cancel_reason());
                           if (response.canceled() || !response.events().empty()) next(response);
                         });
}

void Recipe::WithLease(int64_t lease, std::function<void(int64_t)> next) {
  if (lease != 0) return next(lease);
  pb::LeaseGrantRequest grant;
  grant.set_ttl(kGrantedTtlSeconds);
  Ask<pb::LeaseGrantResponse>(
      "/etcdserverpb.Lease/LeaseGrant", grant,
      [next = std::move(next)](pb::LeaseGrantResponse& response) { next(response.id()); });
}

void Recipe::Contend(const std::string& name, int64_t lease, const std::string* value,
                     const char* gone, std::function<void(const pb::ResponseHeader&)> granted) {
  if (!key_cleaner_.HasRoom() || !waiter_.Take(1)) {
    return call_.Finish(net::Refusal(
        "waiters",
        absl::UnavailableError("bulkhead: too many calls wait for a lock or an election")));
  }
  name_ = name;
  lease_ = lease;
  value_ = value;
  gone_ = gone;
  granted_ = std::move(granted);
  key_ = QueueKey(name, lease);
  Enqueue();
}

void Recipe::Write(const pb::TxnRequest& txn, std::function<void(pb::TxnResponse&)> next) {
  InDoubtHandler on_in_doubt;
  if (create_revision_ == 0) {
    on_in_doubt = [&key_cleaner = key_cleaner_, place = place()](const InDoubtProposal& proposal) {
      key_cleaner.RemoveIfWritten(place, proposal);
    };
  }
  writing_ = true;
  Call(
      kTxnPath, txn,
      [this, next = std::move(next)](std::string_view bytes) {
        pb::TxnResponse response;
        CHECK(ParseMessage(bytes, response));
        writing_ = false;
        if (response.succeeded()) written_at_ = response.header().revision();
        next(response);
      },
      std::move(on_in_doubt));
}

void Recipe::Enqueue() {
  pb::TxnRequest txn = IfCreatedAt(key_, 0);
  pb::PutRequest& put = *txn.add_success()->mutable_request_put();
  put.set_key(key_);
  if (value_ != nullptr) put.set_value(*value_);
  put.set_lease(lease_);
  txn.add_failure()->mutable_request_range()->set_key(key_);
  *txn.add_success()->mutable_request_range() = EndOfQueue(name_, pb::RangeRequest::ASCEND);
  *txn.add_failure() = txn.success(1);
  create_revision_ = 0;
  must_remove_key_ = true;
  Write(txn, [this](pb::TxnResponse& response) { OnEnqueued(response); });
}

void Recipe::OnEnqueued(const pb::TxnResponse& response) {
  joined_ = response.header();
  const mvccpb::KeyValue* found =
      response.succeeded() ? nullptr : &response.responses(0).response_range().kvs(0);
  create_revision_ = found == nullptr ? written_at_ : found->create_revision();
  const bool is_first =
      response.responses(1).response_range().kvs(0).create_revision() == create_revision_;
  must_remove_key_ = found == nullptr || !is_first;
  if (!is_first) backup_.emplace(key_cleaner_, place());
  const auto go_on = [this, is_first](const pb::ResponseHeader& header) {
    is_first ? OnFirst(header) : AwaitTurn();
  };
  if (found != nullptr && value_ != nullptr && found->value() != *value_) return Claim(go_on);
  go_on(response.header());
}

void Recipe::Claim(std::function<void(const pb::ResponseHeader&)> next) {
  pb::TxnRequest txn = IfCreatedAt(key_, create_revision_);
  pb::PutRequest& put = *txn.add_success()->mutable_request_put();
  put.set_key(key_);
  put.set_lease(lease_);
  value_ != nullptr ? put.set_value(*value_) : put.set_ignore_value(true);
  Write(txn, [this, next = std::move(next)](pb::TxnResponse& response) {
    response.succeeded() ? next(response.header()) : OnKeyGone();
  });
}

void Recipe::AwaitTurn() {
  // One read of both, so that the turn and our own key are seen at the same revision.
  pb::TxnRequest look;
  pb::RangeRequest& earlier = *look.add_success()->mutable_request_range();
  earlier = EndOfQueue(name_, pb::RangeRequest::DESCEND);
  earlier.set_max_create_revision(create_revision_ - 1);
  look.add_success()->mutable_request_range()->set_key(key_);
  Ask<pb::TxnResponse>(kTxnPath, look, [this](pb::TxnResponse& response) {
    const pb::RangeResponse& ahead = response.responses(0).response_range();
    if (!ahead.kvs().empty()) {
      // Watching only the key just ahead means that a release wakes one waiter, not all.
      return Watch(ahead.kvs(0).key(), {}, response.header().revision() + 1,
                   [this](pb::WatchResponse& seen) {
                     const auto is_delete = [](const mvccpb::Event& event) {
                       return event.type() == mvccpb::Event::DELETE;
                     };
                     if (seen.canceled() ||
                         std::any_of(seen.events().begin(), seen.events().end(), is_delete))
                       AwaitTurn();
                   });
    }
    const pb::RangeResponse& own = response.responses(1).response_range();
    if (own.kvs().empty() || own.kvs(0).create_revision() != create_revision_) return OnKeyGone();
    OnFirst(response.header());
  });
}

void Recipe::OnFirst(const pb::ResponseHeader& header) {
  // The call that created the key may have given up, and its removal may still be in flight.
  if (written_at_ == 0 && !key_cleaner_.WasGranted(key_, create_revision_))
    return Claim([this](const pb::ResponseHeader& claimed) { OnFirst(claimed); });
  key_cleaner_.NoteGranted(key_, create_revision_);
  granted_(header);
}

void Recipe::OnKeyGone() {
  must_remove_key_ = false;
  // The key was an earlier call's, which may have removed it, so join again. The put fails if the
  // lease has expired.
  if (written_at_ == 0) return Enqueue();
  Fail(gone_);
}

void Recipe::Emit(const google::protobuf::MessageLite& response) {
  call_.Write({response.SerializeAsString()});
  if (step_ && !call_.HasRoom()) step_->Hold(true);
}

void Recipe::OnRoom() {
  if (step_) step_->Hold(false);
}

void Recipe::Respond(const google::protobuf::MessageLite& response) {
  must_remove_key_ = false;
  call_.Write({response.SerializeAsString()});
  call_.Finish(absl::OkStatus());
}

void Recipe::Fail(std::string_view text) { call_.Finish(absl::UnknownError(ToAbsl(text))); }

}  // namespace bulkhead::frontend
