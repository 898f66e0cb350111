#pragma once

#include <deque>

#include "tests/e2e/harness/member.h"

namespace bulkhead::e2e {

class Cluster {
 public:
  enum Launch { kStarted, kNotStarted };

  // Members are named m0, m1 and so on. Unless they are kNotStarted, all are ready on return.
  explicit Cluster(size_t size, const Words& flags = {}, Launch launch = kStarted);

  Member& operator[](size_t index) { return members_[index]; }
  std::deque<Member>& members() { return members_; }

  // Starts each member that is not running, and waits until all are ready and share a leader.
  void Start();
  // These wait until the running members agree that one of them leads.
  Member& Leader();
  Member& Follower();  // A running one.
  uint64_t Term();

  // Expects the running members to reach the same revision and hash. Nobody may be writing.
  void ExpectSameData();

 private:
  std::deque<Member> members_;
};

}  // namespace bulkhead::e2e
