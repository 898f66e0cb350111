#include "daemons/frontend/backend/upgrade_hold.h"

#include <utility>

namespace bulkhead::frontend {
namespace {

// An answer goes at its client's pace, which may be none. It is cut off after the first of these,
// or after the second if it began so late that writes are waiting for it.
constexpr Duration kLongAnswerPatience = std::chrono::seconds(10);
constexpr Duration kHeldAnswerPatience = std::chrono::seconds(1);
constexpr Duration kPollPause = std::chrono::microseconds(500);

}  // namespace

void UpgradeHold::Prepare(ipc::Component replaced, Done done) {
  backend_.set_holding(Backend::Holding::kSoon);
  if (replaced != ipc::Component::kApply) return done();
  last_prepared_ = backend_.last_request();
  const TimePoint end = backend_.loop().now() + kLongAnswerPatience;
  Await([this,
         end] { return backend_.loop().now() >= end || !backend_.IsAnswering(0, last_prepared_); },
        std::move(done));
}

// Writes need no limit of ours, since each has its deadline.
void UpgradeHold::Hold(ipc::Component replaced, Done done) {
  const bool reads_too = replaced == ipc::Component::kApply;
  backend_.set_holding(reads_too ? Backend::Holding::kWritesAndReads : Backend::Holding::kWrites);
  const TimePoint end = backend_.loop().now() + (reads_too ? kHeldAnswerPatience : Duration{});
  Await(
      [this, end] {
        if (backend_.HasWritesInFlight()) return false;
        return backend_.loop().now() >= end ||
               (!backend_.HasQuickReadsInFlight() &&
                !backend_.IsAnswering(last_prepared_ + 1, backend_.last_request()));
      },
      std::move(done));
}

void UpgradeHold::Release() {
  poll_.Cancel();
  backend_.set_holding(Backend::Holding::kNothing);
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
