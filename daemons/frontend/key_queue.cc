#include "daemons/frontend/key_queue.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "proto/etcd/lease.pb.h"
#include "shared/api/divergence_errors.h"
#include "shared/net/refusals.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

constexpr int64_t kGrantedTtlSeconds = 60;

std::string SignedHex(int64_t number) {
  const auto bits = static_cast<uint64_t>(number);
  return absl::StrCat(number < 0 ? "-" : "", absl::Hex(number < 0 ? -bits : bits));
}

}  // namespace

pb::RangeRequest EndOfQueue(const std::string& name, pb::RangeRequest::SortOrder order) {
  pb::RangeRequest request;
  request.set_key(name + '/');
  request.set_range_end(name + static_cast<char>('/' + 1));
  request.set_sort_target(pb::RangeRequest::CREATE);
  request.set_sort_order(order);
  request.set_limit(1);
  return request;
}

pb::TxnRequest IfCreatedAt(const std::string& key, int64_t revision) {
  pb::TxnRequest txn;
  pb::Compare& compare = *txn.add_compare();
  compare.set_target(pb::Compare::CREATE);
  compare.set_key(key);
  compare.set_create_revision(revision);
  return txn;
}

Recipe::~Recipe() {
  if (create_revision_ == 0) return;
  pb::TxnRequest leave = IfCreatedAt(key_, create_revision_);
  leave.add_success()->mutable_request_delete_range()->set_key(key_);
  detached_.Start(credentials_, kTxnPath, leave);
}

void Recipe::Call(std::string_view path, const google::protobuf::MessageLite& request,
                  std::function<void(std::string_view)> next) {
  step_.emplace(
      detached_.methods(), credentials_, path, request,
      [this, next = std::move(next)](const absl::Status& status, std::string_view response) {
        if (!status.ok()) return Fail(ToStd(status.message()));
        next(response);
      },
      call_.account());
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

void Recipe::Enqueue(const std::string& name, int64_t lease, const std::string& value,
                     std::function<void(pb::TxnResponse&)> next) {
  if (!place_.Take(1)) {
    return call_.Finish(net::Refusal(
        "waiters",
        absl::UnavailableError("bulkhead: too many calls wait for a lock or an election")));
  }
  name_ = name;
  key_ = absl::StrCat(name, "/", SignedHex(lease));
  pb::TxnRequest txn = IfCreatedAt(key_, 0);
  pb::PutRequest& put = *txn.add_success()->mutable_request_put();
  put.set_key(key_);
  put.set_value(value);
  put.set_lease(lease);
  txn.add_failure()->mutable_request_range()->set_key(key_);
  *txn.add_success()->mutable_request_range() = EndOfQueue(name, pb::RangeRequest::ASCEND);
  *txn.add_failure() = txn.success(1);
  Ask<pb::TxnResponse>(kTxnPath, txn, [this, next = std::move(next)](pb::TxnResponse& response) {
    create_revision_ = response.succeeded()
                           ? response.header().revision()
                           : response.responses(0).response_range().kvs(0).create_revision();
    next(response);
  });
}

void Recipe::AwaitTurn(const char* gone, std::function<void(pb::RangeResponse&)> next) {
  // One read of both, so that the turn and our own key are seen at the same revision.
  pb::TxnRequest look;
  pb::RangeRequest& earlier = *look.add_success()->mutable_request_range();
  earlier = EndOfQueue(name_, pb::RangeRequest::DESCEND);
  earlier.set_max_create_revision(create_revision_ - 1);
  look.add_success()->mutable_request_range()->set_key(key_);
  Ask<pb::TxnResponse>(
      kTxnPath, look, [this, gone, next = std::move(next)](pb::TxnResponse& response) {
        const pb::RangeResponse& ahead = response.responses(0).response_range();
        if (!ahead.kvs().empty()) {
          // Watching only the key just ahead means that a release wakes one waiter, not all.
          return Watch(ahead.kvs(0).key(), {}, response.header().revision() + 1,
                       [this, gone, next](pb::WatchResponse& seen) {
                         const auto is_delete = [](const mvccpb::Event& event) {
                           return event.type() == mvccpb::Event::DELETE;
                         };
                         if (seen.canceled() ||
                             std::any_of(seen.events().begin(), seen.events().end(), is_delete))
                           AwaitTurn(gone, next);
                       });
        }
        pb::RangeResponse& own = *response.mutable_responses(1)->mutable_response_range();
        if (own.kvs().empty() || own.kvs(0).create_revision() != create_revision_) {
          create_revision_ = 0;
          return Fail(gone);
        }
        *own.mutable_header() = response.header();
        next(own);
      });
}

void Recipe::Emit(const google::protobuf::MessageLite& response) {
  call_.Write({response.SerializeAsString()});
  if (step_ && !call_.HasRoom()) step_->Hold(true);
}

void Recipe::OnRoom() {
  if (step_) step_->Hold(false);
}

void Recipe::Respond(const google::protobuf::MessageLite& response) {
  create_revision_ = 0;
  call_.Write({response.SerializeAsString()});
  call_.Finish(absl::OkStatus());
}

void Recipe::Fail(std::string_view text) {
  if (text.starts_with(errors::kDiverged.text)) return call_.Finish(errors::kDiverged);
  call_.Finish(absl::UnknownError(ToAbsl(text)));
}

}  // namespace bulkhead::frontend
