#include "daemons/applier/auth/access.h"

#include <algorithm>

#include "shared/api/auth_errors.h"
#include "shared/api/parse.h"
#include "shared/auth/caller.h"
#include "shared/base/status.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

// Whether every key of the lease is in `allowed`. It seeks to the start of each gap between the
// ranges, and skips the gaps that come before the key that it finds.
bool CoversLease(const View& view, const RangeSet& allowed, int64_t lease) {
  const std::string prefix = MetaKey(MetaTag::kLeaseKey, lease);
  const KeyRange all = KeyRange::WithPrefix(prefix);
  TableCursor rows(
      view.database(), Table::kMeta, all,
      {.snapshot = view.snapshot(), .deleted_runs = TableCursor::Options::DeletedRuns::kStop});
  const auto has_row = [&view](const KeyRange& gap) {
    return !gap.empty() &&
           TableCursor(view.database(), Table::kMeta, gap, {.snapshot = view.snapshot()}).First();
  };
  const auto end = allowed.ranges().end();
  std::string gap_begin = prefix;
  for (auto range = allowed.ranges().begin();; ++range) {
    if (!rows.interrupted() && rows.SeekAtOrAfter(gap_begin)) {
      const std::string_view key = rows.key().substr(prefix.size());
      range = std::partition_point(
          range, end, [key](const KeyRange& each) { return !each.end.empty() && each.end <= key; });
      if (range == end || !range->Contains(key)) return false;
    } else if (!rows.interrupted()) {
      return true;
    } else if (has_row({gap_begin, range == end ? all.end : prefix + range->begin})) {
      // The lease has many deleted rows. A cursor that ends with the gap avoids those beyond it.
      return false;
    }
    if (range == end || range->end.empty()) return true;
    gap_begin = prefix + range->end;
  }
}

}  // namespace

absl::Status Access::Identify(std::string_view header, std::string_view caller) {
  rights_ = nullptr;
  writable_leases_.clear();
  from_client_ = !caller.empty();
  const auto refuse = [this] {
    caller_.Clear();
    return errors::kInvalidAuthToken;
  };
  if (!ParseMessage(header, header_) || !ParseMessage(caller, caller_) || caller_.bad_token())
    return refuse();
  if (token() != 0) {
    const std::string* owner = auth_.tokens().Find(token(), caller_.token_digest());
    if (owner == nullptr) return refuse();
    caller_.set_user(*owner);
    caller_.set_auth_revision(auth::kAlwaysCurrent);
  } else if (!header.empty()) {
    caller_.set_user(header_.username());
    caller_.set_auth_revision(header_.auth_revision());
  }
  rights_ = auth_.RightsOf(user());
  return absl::OkStatus();
}

absl::Status Access::CheckIdentity() const {
  return user().empty() && !caller_.is_member() ? errors::kUserEmpty.status() : absl::OkStatus();
}

absl::Status Access::CheckRoot() const {
  if (is_root()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckIdentity());
  return rights_ == nullptr ? errors::kUserNotFound : errors::kPermissionDenied;
}

absl::Status Access::CheckRights() const {
  if (caller_.auth_revision() == 0) return errors::kUserEmpty;
  if (caller_.auth_revision() < auth_.revision()) return errors::kAuthOldRevision;
  return rights_ == nullptr ? errors::kPermissionDenied.status() : absl::OkStatus();
}

absl::Status Access::CheckKeys(Use use, std::string_view key, std::string_view range_end) const {
  if (caller_.is_member()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckRights());
  const RangeSet& allowed = use == Use::kRead ? rights_->read : rights_->write;
  return is_root() || allowed.Covers(key, range_end) ? absl::OkStatus()
                                                     : errors::kPermissionDenied.status();
}

absl::Status Access::CheckLeaseKeys(Use use, int64_t lease) {
  if (lease == 0 || is_root() || (use == Use::kWrite && writable_leases_.contains(lease)))
    return absl::OkStatus();
  // A lease without keys passes even for a caller who has no rights.
  if (const absl::Status status = CheckRights(); !status.ok()) {
    return CoversLease(store_.Read(), {}, lease) ? absl::OkStatus() : status;
  }
  if (!CoversLease(store_.Read(), use == Use::kRead ? rights_->read : rights_->write, lease)) {
    return errors::kPermissionDenied;
  }
  if (use == Use::kWrite) writable_leases_.insert(lease);
  return absl::OkStatus();
}

std::optional<Access::Permit> Access::ReadPermit() const {
  if (is_root()) return std::nullopt;
  if (const absl::Status status = CheckRights(); !status.ok()) return Permit{{}, status};
  return Permit{rights_->read, errors::kPermissionDenied};
}

absl::Status Access::CheckReadRevision() const {
  const uint64_t revision = caller_.auth_revision();
  return revision == 0 || revision == auth::kAlwaysCurrent || revision == auth_.revision()
             ? absl::OkStatus()
             : errors::kAuthOldRevision.status();
}

absl::Status Access::Check(const pb::RangeRequest& request) const {
  return CheckKeys(Use::kRead, request.key(), request.range_end());
}

absl::Status Access::Check(const pb::PutRequest& request) {
  RETURN_IF_ERROR(CheckKeys(Use::kWrite, request.key()));
  // A user may attach a key to a lease only if they may write all the keys already on it.
  RETURN_IF_ERROR(CheckLeaseKeys(Use::kWrite, request.lease()));
  return request.prev_kv() ? CheckKeys(Use::kRead, request.key()) : absl::OkStatus();
}

absl::Status Access::Check(const pb::DeleteRangeRequest& request) const {
  RETURN_IF_ERROR(CheckKeys(Use::kWrite, request.key(), request.range_end()));
  return request.prev_kv() ? CheckKeys(Use::kRead, request.key(), request.range_end())
                           : absl::OkStatus();
}

absl::Status Access::Check(const pb::TxnRequest& request) {
  for (const pb::Compare& compare : request.compare()) {
    RETURN_IF_ERROR(CheckKeys(Use::kRead, compare.key(), compare.range_end()));
  }
  for (const auto* branch : {&request.success(), &request.failure()}) {
    for (const pb::RequestOp& op : *branch) {
      if (op.has_request_range()) RETURN_IF_ERROR(Check(op.request_range()));
      if (op.has_request_put()) RETURN_IF_ERROR(Check(op.request_put()));
      if (op.has_request_delete_range()) RETURN_IF_ERROR(Check(op.request_delete_range()));
      if (op.has_request_txn()) RETURN_IF_ERROR(Check(op.request_txn()));
    }
  }
  return absl::OkStatus();
}

absl::Status Access::Check(const pb::LeaseRevokeRequest& request) {
  return CheckLeaseKeys(Use::kWrite, request.id());
}

// A member also compacts and raises alarms by itself, and etcd checks neither when it applies them.
absl::Status Access::Check(const pb::CompactionRequest& /*request*/) const {
  return CheckRootIfClient();
}

absl::Status Access::Check(const pb::AlarmRequest& request) const {
  return request.action() == pb::AlarmRequest::GET ? absl::OkStatus() : CheckRootIfClient();
}

}  // namespace bulkhead::applier
