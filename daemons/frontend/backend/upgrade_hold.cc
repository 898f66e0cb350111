#include "daemons/frontend/backend/upgrade_hold.h"

#include <utility>

namespace bulkhead::frontend {
namespace {

using HoldBack = RequestTable::HoldBack;

// A long answer goes at its client's pace, and the client may have stopped reading. So Prepare
// waits only this long for an answer. Hold waits less for an answer that began later, because
// writes are being held meanwhile.
constexpr Duration kLongAnswerPatience = std::chrono::seconds(10);
constexpr Duration kHeldAnswerPatience = std::chrono::seconds(1);
constexpr Duration kPollPause = std::chrono::microseconds(500);

}  // namespace

void UpgradeHold::Prepare(ipc::Component replaced, Done done) {
  member_.set_upgrading(true);
  requests_.set_hold_back(HoldBack::kNothing);
  if (replaced != ipc::Component::kApply) return done();
  last_prepared_ = requests_.last_request();
  const TimePoint end = loop_.now() + kLongAnswerPatience;
  Await([this, end] { return loop_.now() >= end || !requests_.IsAnswering(0, last_prepared_); },
        std::move(done));
}

// The wait for writes needs no time limit here, because each write has its own deadline.
void UpgradeHold::Hold(ipc::Component replaced, Done done) {
  const bool reads_too = replaced == ipc::Component::kApply;
  member_.set_upgrading(true);
  requests_.set_hold_back(reads_too ? HoldBack::kWritesAndReads : HoldBack::kWrites);
  const TimePoint end = loop_.now() + (reads_too ? kHeldAnswerPatience : Duration{});
  Await(
      [this, end] {
        if (requests_.HasWritesInFlight()) return false;
        return loop_.now() >= end ||
               (!requests_.HasQuickReadsInFlight() &&
                !requests_.IsAnswering(last_prepared_ + 1, requests_.last_request()));
      },
      std::move(done));
}

void UpgradeHold::Release() {
  poll_.Cancel();
  member_.set_upgrading(false);
  requests_.set_hold_back(HoldBack::kNothing);
}

void UpgradeHold::Await(std::function<bool()> condition, Done done) {
  condition_ = std::move(condition);
  done_ = std::move(done);
  poll_.Cancel();
  Poll();
}

void UpgradeHold::Poll() {
  if (!condition_()) return poll_.StartAfter(kPollPause);
  std::exchange(done_, nullptr)();
}

}  // namespace bulkhead::frontend
