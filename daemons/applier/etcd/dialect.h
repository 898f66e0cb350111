#pragma once

#include <cstdint>

#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/kv.pb.h"
#include "shared/api/unforeseeable.h"

namespace bulkhead::applier {

// The rules by which an entry is applied. An entry from an adopted log must have the effect that
// etcd gave it, because other members found that effect in etcd's database.
//
// etcd's files name only the minor version. Where patch releases differ, these are the rules of the
// earlier ones; see also adopted_tail.h.
class Dialect {
 public:
  // Bulkhead's own.
  Dialect() = default;
  // That of etcd 3.`minor`, or Bulkhead's own for 0.
  explicit Dialect(uint32_t minor) : etcd_minor_(minor) {}
  // That of an entry which a running etcd applies too, and so of a late patch release.
  explicit Dialect(const logpb::EtcdMode& mode)
      : etcd_minor_(mode.minor()), lease_ttl_min_(mode.lease_ttl_min()), is_live_(true) {}

  bool is_live() const { return is_live_; }
  int64_t lease_ttl_min() const { return lease_ttl_min_; }
  // If false, the entry is applied through WithoutRanges and, unless it is live, CheckedPart.
  bool checks_whole_txn() const { return !IsEtcdBefore(7); }
  bool refuses_empty_permission() const { return !IsEtcdBefore(5); }
  bool allows_both_alarms() const { return AllowsBothAlarms(etcd_minor_); }
  bool hashes_empty_password() const { return IsEtcdBefore(5); }
  // etcd compares a granted permission only with the role's first one that has the same key.
  bool compares_every_permission() const { return etcd_minor_ == 0; }

 private:
  bool IsEtcdBefore(uint32_t minor) const { return etcd_minor_ != 0 && etcd_minor_ < minor; }

  uint32_t etcd_minor_ = 0;
  int64_t lease_ttl_min_ = 0;
  bool is_live_ = false;
};

// Before 3.7, a member where no client waits drops a transaction's outermost ranges, so one that is
// forbidden or compacted fails nothing.
etcdserverpb::TxnRequest WithoutRanges(etcdserverpb::TxnRequest request);
// What those versions check for permissions and space: no nested transaction, and of a put only the
// key.
etcdserverpb::TxnRequest CheckedPart(etcdserverpb::TxnRequest request);

}  // namespace bulkhead::applier
