#include "tests/unit/applier/model.h"

#include <algorithm>
#include <boost/crc.hpp>
#include <tuple>

#include "daemons/applier/store/coding.h"
#include "daemons/applier/store/format.h"
#include "shared/api/errors.h"
#include "shared/api/text.h"
#include "shared/base/status.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;
using mvccpb::KeyValue;

bool InRange(const std::string& key, const std::string& begin, const std::string& end) {
  if (end.empty()) return key == begin;
  return key >= begin && (end == std::string(1, '\0') || key < end);
}

bool Outside(int64_t value, int64_t min, int64_t max) {
  return (min != 0 && value < min) || (max != 0 && value > max);
}

void Sort(std::vector<KeyValue>& kvs, const pb::RangeRequest& request) {
  const auto rank = [&](const KeyValue& kv) -> std::tuple<int64_t, std::string> {
    switch (request.sort_target()) {
      case pb::RangeRequest::VERSION:
        return {kv.version(), ""};
      case pb::RangeRequest::CREATE:
        return {kv.create_revision(), ""};
      case pb::RangeRequest::MOD:
        return {kv.mod_revision(), ""};
      case pb::RangeRequest::VALUE:
        return {0, kv.value()};
      default:
        return {0, kv.key()};
    }
  };
  const bool descending = request.sort_order() == pb::RangeRequest::DESCEND;
  std::stable_sort(kvs.begin(), kvs.end(), [&](const KeyValue& a, const KeyValue& b) {
    return descending ? rank(b) < rank(a) : rank(a) < rank(b);
  });
}

}  // namespace

Model::State Model::At(int64_t revision) const {
  State state;
  for (const Change& change : changes_) {
    if (change.revision > revision) break;
    state[change.kv.key()] = &change;
    if (change.is_delete) state.erase(change.kv.key());
  }
  return state;
}

std::vector<KeyValue> Model::Select(const std::string& key, const std::string& range_end,
                                    int64_t revision) const {
  std::vector<KeyValue> kvs;
  for (const auto& [name, change] : At(revision)) {
    if (InRange(name, key, range_end)) kvs.push_back(change->kv);
  }
  return kvs;
}

void Model::Add(bool is_delete, KeyValue kv) {
  if (next_sub_ == 0) ++revision_;
  if (!is_delete) kv.set_mod_revision(revision_);
  if (kv.version() == 1) kv.set_create_revision(revision_);
  changes_.push_back({revision_, next_sub_++, is_delete, std::move(kv)});
}

absl::StatusOr<pb::RangeResponse> Model::Range(const pb::RangeRequest& request) const {
  const int64_t revision = request.revision() > 0 ? request.revision() : revision_;
  if (revision > revision_) return errors::kFutureRevision.status();
  if (revision < compact_revision_) return errors::kCompacted.status();
  std::vector<KeyValue> kvs = Select(request.key(), request.range_end(), revision);
  pb::RangeResponse response;
  response.mutable_header()->set_revision(revision_);
  response.set_count(std::ssize(kvs));
  if (request.count_only()) return response;

  const bool filtered = request.min_mod_revision() != 0 || request.max_mod_revision() != 0 ||
                        request.min_create_revision() != 0 || request.max_create_revision() != 0;
  const bool cut = request.limit() > 0 && std::ssize(kvs) > request.limit();
  if (cut && !filtered && request.sort_order() == pb::RangeRequest::NONE) {
    kvs.resize(request.limit() + 1);
  }
  std::erase_if(kvs, [&](const KeyValue& kv) {
    return Outside(kv.mod_revision(), request.min_mod_revision(), request.max_mod_revision()) ||
           Outside(kv.create_revision(), request.min_create_revision(),
                   request.max_create_revision());
  });
  Sort(kvs, request);
  response.set_more(request.limit() > 0 && std::ssize(kvs) > request.limit());
  if (response.more()) kvs.resize(request.limit());
  for (KeyValue& kv : kvs) {
    if (request.keys_only()) kv.clear_value();
    if (request.keys_only() && request.sort_target() != pb::RangeRequest::VALUE) kv.clear_lease();
    *response.add_kvs() = kv;
  }
  return response;
}

bool Model::Holds(const pb::Compare& compare, int64_t revision) const {
  std::vector<KeyValue> kvs = Select(compare.key(), compare.range_end(), revision);
  if (kvs.empty() && compare.target() == pb::Compare::VALUE) return false;
  if (kvs.empty()) kvs.emplace_back();
  return std::all_of(kvs.begin(), kvs.end(), [&](const KeyValue& kv) {
    const int64_t differences[] = {
        kv.version() - compare.version(), kv.create_revision() - compare.create_revision(),
        kv.mod_revision() - compare.mod_revision(), kv.value().compare(compare.value()),
        kv.lease() - compare.lease()};
    const int64_t difference = differences[compare.target()];
    const bool results[] = {difference == 0, difference > 0, difference < 0, difference != 0};
    return results[compare.result()];
  });
}

bool Model::Succeeds(const pb::TxnRequest& request, int64_t revision) const {
  return std::all_of(request.compare().begin(), request.compare().end(),
                     [&](const pb::Compare& compare) { return Holds(compare, revision); });
}

absl::Status Model::Check(const pb::TxnRequest& request) const {
  for (const pb::RequestOp& op :
       Succeeds(request, revision_) ? request.success() : request.failure()) {
    const int64_t revision = op.request_range().revision();
    const pb::PutRequest& put = op.request_put();
    if (revision > revision_) return errors::kFutureRevision;
    if (revision != 0 && revision < compact_revision_) return errors::kCompacted;
    if (put.lease() != 0 && !leases_.contains(put.lease())) return errors::kLeaseNotFound;
    if ((put.ignore_value() || put.ignore_lease()) && !At(revision_).contains(put.key())) {
      return errors::kKeyNotFound;
    }
    if (op.has_request_txn()) RETURN_IF_ERROR(Check(op.request_txn()));
  }
  return absl::OkStatus();
}

absl::StatusOr<pb::TxnResponse> Model::Txn(const pb::TxnRequest& request) {
  RETURN_IF_ERROR(Check(request));
  next_sub_ = 0;
  pb::TxnResponse response = Run(request, revision_);
  response.mutable_header()->set_revision(revision_);
  return response;
}

pb::TxnResponse Model::Run(const pb::TxnRequest& request, int64_t before) {
  pb::TxnResponse response;
  response.mutable_header();
  response.set_succeeded(Succeeds(request, before));
  for (const pb::RequestOp& op : response.succeeded() ? request.success() : request.failure()) {
    pb::ResponseOp& result = *response.add_responses();
    if (op.has_request_range()) *result.mutable_response_range() = *Range(op.request_range());
    if (op.has_request_put()) *result.mutable_response_put() = Put(op.request_put());
    if (op.has_request_txn()) *result.mutable_response_txn() = Run(op.request_txn(), before);
    if (op.has_request_delete_range()) {
      *result.mutable_response_delete_range() = Delete(op.request_delete_range());
    }
  }
  return response;
}

pb::PutResponse Model::Put(const pb::PutRequest& request) {
  pb::PutResponse response;
  const std::vector<KeyValue> previous = Select(request.key(), "", revision_);
  if (request.prev_kv() && !previous.empty()) *response.mutable_prev_kv() = previous[0];
  KeyValue kv = previous.empty() ? KeyValue() : previous[0];
  kv.set_key(request.key());
  kv.set_version(kv.version() + 1);
  if (!request.ignore_value()) kv.set_value(request.value());
  if (!request.ignore_lease()) kv.set_lease(request.lease());
  Add(false, kv);
  response.mutable_header()->set_revision(revision_);
  return response;
}

pb::DeleteRangeResponse Model::Delete(const pb::DeleteRangeRequest& request) {
  pb::DeleteRangeResponse response;
  for (const KeyValue& kv : Select(request.key(), request.range_end(), revision_)) {
    response.set_deleted(response.deleted() + 1);
    if (request.prev_kv()) *response.add_prev_kvs() = kv;
    KeyValue tombstone;
    tombstone.set_key(kv.key());
    Add(true, tombstone);
  }
  response.mutable_header()->set_revision(revision_);
  return response;
}

absl::Status Model::Grant(int64_t lease) {
  return leases_.insert(lease).second ? absl::OkStatus() : errors::kLeaseExists.status();
}

absl::Status Model::Revoke(int64_t lease) {
  if (leases_.erase(lease) == 0) return errors::kLeaseNotFound;
  next_sub_ = 0;
  for (const KeyValue& kv : Select("", std::string(1, '\0'), revision_)) {
    pb::DeleteRangeRequest request;
    request.set_key(kv.key());
    if (kv.lease() == lease) Delete(request);
  }
  return absl::OkStatus();
}

absl::Status Model::Compact(int64_t revision) {
  if (revision <= compact_revision_) return errors::kCompacted;
  if (revision > revision_) return errors::kFutureRevision;
  hashes_[revision] = Hash(revision, /*some_key_exists=*/true);
  if (hashes_.size() > 10) hashes_.erase(hashes_.begin());
  const State live = At(revision);
  std::vector<Change> kept;
  for (const Change& change : changes_) {
    const auto newest = live.find(change.kv.key());
    if (change.revision > revision || (change.is_delete && change.revision == revision) ||
        (newest != live.end() && newest->second == &change)) {
      kept.push_back(change);
    }
  }
  changes_ = std::move(kept);
  compact_revision_ = revision;
  return absl::OkStatus();
}

absl::StatusOr<pb::HashKVResponse> Model::HashKv(int64_t revision) const {
  pb::HashKVResponse response;
  if (hashes_.contains(revision)) {
    response = hashes_.at(revision);
  } else {
    if (revision > revision_) return errors::kFutureRevision.status();
    if (revision > 0 && revision < compact_revision_) return errors::kCompacted.status();
    if (revision == 0) revision = revision_;
    response = Hash(revision, !At(revision).empty());
  }
  response.mutable_header()->set_revision(revision_);
  return response;
}

pb::HashKVResponse Model::Hash(int64_t revision, bool some_key_exists) const {
  const State live = At(revision);
  std::string bytes = "key";
  for (const Change& change : changes_) {
    const auto newest = live.find(change.kv.key());
    const bool is_live = newest != live.end() && newest->second == &change;
    if (change.revision > revision) break;
    if (change.revision <= compact_revision_ && some_key_exists && !is_live) continue;
    if (change.revision == compact_revision_ && change.is_delete) continue;
    AppendBigEndian(bytes, change.revision);
    bytes += '_';
    AppendBigEndian(bytes, change.sub);
    bytes += (change.is_delete ? "t" : "") + change.kv.SerializeAsString();
  }
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  pb::HashKVResponse response;
  response.set_hash(crc.checksum());
  response.set_compact_revision(compact_revision_);
  response.set_hash_revision(revision);
  return response;
}

std::vector<std::string> Model::Events(const std::string& key, const std::string& range_end,
                                       int64_t first_revision, bool with_prev_kv) const {
  std::vector<std::string> texts;
  for (const Change& change : changes_) {
    if (change.revision < first_revision || !InRange(change.kv.key(), key, range_end)) continue;
    mvccpb::Event event;
    if (change.is_delete) event.set_type(mvccpb::Event::DELETE);
    *event.mutable_kv() = change.kv;
    event.mutable_kv()->set_mod_revision(change.revision);
    if (with_prev_kv && change.kv.create_revision() != change.revision &&
        change.revision > compact_revision_) {
      for (const KeyValue& kv : Select(change.kv.key(), "", change.revision - 1)) {
        *event.mutable_prev_kv() = kv;
      }
    }
    texts.push_back(OneLine(event));
  }
  return texts;
}

size_t Model::LogicalBytes() const {
  size_t bytes = kEmptyStoreBytes + kLeaseBytes * leases_.size();
  for (const Change& change : changes_) {
    KeyValue rest = change.kv;
    rest.clear_key();
    bytes += kChangeBytes + change.kv.key().size() + rest.ByteSizeLong();
  }
  return bytes;
}

}  // namespace bulkhead::applier
