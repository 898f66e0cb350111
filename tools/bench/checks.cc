#include "tools/bench/checks.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "shared/base/status.h"

namespace bulkhead::bench {
namespace {

using etcdserverpb::RangeRequest;
using etcdserverpb::RangeResponse;
using mvccpb::KeyValue;

bool IsInRange(const std::string& key, const RangeRequest& request) {
  const std::string& end = request.range_end();
  if (end.empty()) return key == request.key();
  return key >= request.key() && (end == std::string_view("\0", 1) || key < end);
}

bool AreEqual(const KeyValue& a, const KeyValue& b) {
  return a.key() == b.key() && a.value() == b.value() && a.mod_revision() == b.mod_revision() &&
         a.create_revision() == b.create_revision() && a.version() == b.version();
}

absl::Status CheckCount(const RangeRequest& request, const RangeResponse& response) {
  int64_t expected = request.count_only() ? 0 : response.count();
  if (request.limit() > 0) expected = std::min(expected, request.limit());
  if (response.kvs_size() != expected) return WrongAnswer("the keys disagree with their count");
  if (!request.count_only() && response.more() != (expected < response.count())) {
    return WrongAnswer("'more' disagrees with the count");
  }
  return absl::OkStatus();
}

absl::Status CheckPrevious(const mvccpb::Event& event, bool wants_prev_kv) {
  if (event.prev_kv().version() != (wants_prev_kv ? event.kv().version() - 1 : 0)) {
    return WrongAnswer("an event with the wrong previous value");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WrongAnswer(std::string_view what) {
  return absl::DataLossError(absl::StrCat("wrong answer: ", ToAbsl(what)));
}

absl::Status RevisionOrder::CheckWrite(const etcdserverpb::ResponseHeader& header) {
  if (header.revision() <= latest_) return WrongAnswer("a write did not get a new revision");
  latest_ = header.revision();
  return absl::OkStatus();
}

absl::Status RevisionOrder::CheckRead(const etcdserverpb::ResponseHeader& header,
                                      bool serializable) {
  if (header.revision() <= 0) return WrongAnswer("no revision in the header");
  if (!serializable && header.revision() < latest_) {
    return WrongAnswer("a linearizable read went back in time");
  }
  latest_ = std::max(latest_, header.revision());
  return absl::OkStatus();
}

absl::Status CheckRange(const RangeRequest& request, const RangeResponse& response) {
  RETURN_IF_ERROR(CheckCount(request, response));
  const KeyValue* previous = nullptr;
  for (const KeyValue& kv : response.kvs()) {
    if (!IsInRange(kv.key(), request)) return WrongAnswer("a key outside the range");
    if (previous != nullptr && kv.key() <= previous->key()) return WrongAnswer("keys out of order");
    if (kv.create_revision() <= 0 || kv.mod_revision() < kv.create_revision() ||
        kv.mod_revision() > response.header().revision()) {
      return WrongAnswer("a key with impossible revisions");
    }
    if (request.keys_only() && !kv.value().empty()) return WrongAnswer("an unwanted value");
    previous = &kv;
  }
  return absl::OkStatus();
}

absl::Status CheckSameRange(const RangeResponse& first, const RangeResponse& later) {
  if (first.header().revision() != later.header().revision()) return absl::OkStatus();
  if (first.count() == later.count() &&
      std::equal(first.kvs().begin(), first.kvs().end(), later.kvs().begin(), later.kvs().end(),
                 AreEqual)) {
    return absl::OkStatus();
  }
  return WrongAnswer("two reads at one revision differ");
}

absl::Status CheckTxn(const etcdserverpb::TxnRequest& request,
                      const etcdserverpb::TxnResponse& response) {
  if (!response.succeeded()) return WrongAnswer("a transaction without conditions failed");
  if (response.responses_size() != request.success_size()) {
    return WrongAnswer("not one result for each operation");
  }
  for (int i = 0; i < request.success_size(); ++i) {
    const etcdserverpb::RequestOp& operation = request.success(i);
    const etcdserverpb::ResponseOp& result = response.responses(i);
    if (operation.has_request_put() != result.has_response_put() ||
        operation.has_request_range() != result.has_response_range()) {
      return WrongAnswer("a result of another kind than its operation");
    }
    if (operation.has_request_range()) {
      RETURN_IF_ERROR(CheckRange(operation.request_range(), result.response_range()));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckReadBack(std::string_view value, int64_t revision,
                           const RangeResponse& response) {
  if (response.kvs().empty()) {
    // Someone else may have deleted it, but that would have taken a revision.
    if (response.header().revision() > revision) return absl::OkStatus();
    return WrongAnswer("an acknowledged write is missing");
  }
  const KeyValue& kv = response.kvs(0);
  if (kv.mod_revision() < revision) return WrongAnswer("an acknowledged write is missing");
  if (kv.mod_revision() == revision && kv.value() != value) {
    return WrongAnswer("a value differs from the one written");
  }
  return absl::OkStatus();
}

absl::Status EventOrder::Check(const mvccpb::Event& event, std::string_view key,
                               bool wants_prev_kv) {
  const KeyValue& kv = event.kv();
  if (event.type() != mvccpb::Event::PUT) return WrongAnswer("an event that is not a put");
  if (kv.key() != key) return WrongAnswer("an event for another key");
  if (kv.version() <= version_) return WrongAnswer("an event repeated or out of order");
  const int64_t previous = std::exchange(version_, kv.version());
  if (previous != 0 && kv.version() != previous + 1) return WrongAnswer("a gap in the events");
  return CheckPrevious(event, wants_prev_kv);
}

absl::Status EventOrder::CheckUnder(const mvccpb::Event& event, std::string_view prefix,
                                    bool wants_prev_kv) {
  const KeyValue& kv = event.kv();
  if (event.type() != mvccpb::Event::PUT) return WrongAnswer("an event that is not a put");
  if (!kv.key().starts_with(prefix)) return WrongAnswer("an event for another key");
  if (kv.mod_revision() <= revision_) return WrongAnswer("an event repeated or out of order");
  revision_ = kv.mod_revision();
  return CheckPrevious(event, wants_prev_kv);
}

}  // namespace bulkhead::bench
