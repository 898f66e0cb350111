#pragma once

#include <vector>

#include "daemons/raft/member/environment.h"
#include "tests/unit/raft/literals.h"

namespace bulkhead::raft {

// A host and a network that only record what they are told.
struct Surroundings : Host, Network, Outbox {
  TimePoint Now() const override { return now; }
  uint64_t BulkBytesReceived(MemberId /*peer*/) const override { return 0; }
  void HandedOver() override {}
  void Fail(const absl::Status& reason) override { failure = reason; }
  void Retire(const absl::Status& reason) override { failure = reason; }

  void Send(MemberId /*to*/, const Message& message) override {
    sent.push_back(AsPeerMessage(message));
  }
  void Send(MemberId /*to*/, const PeerMessage& message) override { sent.push_back(message); }
  bool HasRoom(MemberId /*to*/) const override { return has_room; }
  void Connect(const peerpb::Hello& /*hello*/, const PeerUrls& /*peers*/) override {}
  uint64_t BulkBytesSent(MemberId /*peer*/) const override { return 0; }
  void Redial(MemberId /*peer*/) override {}
  void Describe(const std::string& /*url*/, Duration /*timeout*/) override {}

  TimePoint now{std::chrono::hours(1)};
  bool has_room = true;
  absl::Status failure;
  std::vector<PeerMessage> sent;  // The bytes that they borrow may be gone.
};

}  // namespace bulkhead::raft
