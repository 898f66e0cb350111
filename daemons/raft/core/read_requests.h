#pragma once

#include <optional>

#include "daemons/raft/core/messages.h"
#include "shared/base/time.h"

namespace bulkhead::raft {

// The asking side of ReadIndex (thesis 6.4), which every member has in every role. One request is
// outstanding at a time, and the reads that arrive meanwhile share the next.
class ReadRequests {
 public:
  // Ids ascend from `last_id`. It must be random, so that a grant meant for an earlier run of this
  // member matches no request.
  explicit ReadRequests(uint64_t last_id) : last_id_(last_id), grant_{.id = last_id} {}

  // Returns the id that a read which has just arrived must wait for. That request has not been
  // sent yet, so its grant cannot rest on anything that the leader knew before the read arrived.
  uint64_t Add() {
    wanted_ = true;
    return last_id_ + 1;
  }

  void OnGrant(const ReadGrant& grant) {
    if (grant.id > grant_.id && grant.id <= last_id_) grant_ = grant;
  }
  const ReadGrant& grant() const { return grant_; }

  // The id of a request to send now, if any. Without a grant, another follows after `patience`.
  std::optional<uint64_t> TakeDue(TimePoint now, Duration patience) {
    if (outstanding() ? now < retry_due_ : !wanted_) return std::nullopt;
    wanted_ = false;
    retry_due_ = now + patience;
    return ++last_id_;
  }

  // The outstanding request may have been lost.
  void RetryAt(TimePoint when) { retry_due_ = when; }
  TimePoint NextDeadline() const { return outstanding() ? retry_due_ : TimePoint::max(); }

 private:
  bool outstanding() const { return grant_.id < last_id_; }

  uint64_t last_id_;
  bool wanted_ = false;
  TimePoint retry_due_;
  ReadGrant grant_;
};

}  // namespace bulkhead::raft
