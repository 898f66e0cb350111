#include "daemons/frontend/backend/admission.h"

#include <algorithm>
#include <utility>

#include "shared/net/refusals.h"

namespace bulkhead::frontend {
namespace {

bool WithinShare(const Load& mine, const Load& total, const Load& max) {
  return net::WithinShare(mine.requests, total.requests, max.requests) &&
         net::WithinShare(mine.bytes, total.bytes, max.bytes);
}

void Add(Load& load, size_t bytes) {
  ++load.requests;
  load.bytes += bytes;
}

void Remove(Load& load, size_t bytes) {
  --load.requests;
  load.bytes -= bytes;
}

}  // namespace

Admission::Verdict Admission::Enter(Ticket& ticket, size_t bytes, TimePoint now) {
  ConnectionLoad* const load = ticket.load_;
  if (!WithinShare(load == nullptr ? Load() : load->open, SumsFor(ticket).open, open_max_) ||
      (load != nullptr && load->abandoned_until > now + kAbandonDebtMax)) {
    return Verdict::kShed;
  }
  ticket.bytes_ = bytes;
  Add(SumsFor(ticket).open, bytes);
  if (load == nullptr) return Verdict::kRun;
  Add(load->open, bytes);
  if (load->waiting.empty() && MayRun(ticket)) {
    Run(ticket);
    return Verdict::kRun;
  }
  load->waiting.Add(ticket);
  return Verdict::kWait;
}

bool Admission::MayRun(const Ticket& ticket) {
  const Load& mine = ticket.load_->running;
  return WithinShare(mine, {}, kRunningFloor) ||
         WithinShare(mine, SumsFor(ticket).running, kRunningMax);
}

void Admission::Run(Ticket& ticket) {
  ticket.running_ = true;
  Add(ticket.load_->running, ticket.bytes_);
  Add(SumsFor(ticket).running, ticket.bytes_);
}

void Admission::Leave(Ticket& ticket) {
  Remove(SumsFor(ticket).open, ticket.bytes_);
  if (ticket.load_ == nullptr) return;
  Remove(ticket.load_->open, ticket.bytes_);
  if (!std::exchange(ticket.running_, false)) return ticket.unlink();
  Remove(ticket.load_->running, ticket.bytes_);
  Remove(SumsFor(ticket).running, ticket.bytes_);
}

void Admission::NoteAbandoned(const Ticket& ticket, TimePoint now) {
  if (!ticket.running_) return;
  // A large request counts as several, as it does while it runs.
  const auto weight =
      static_cast<int64_t>(1 + ticket.bytes_ / (kRunningMax.bytes / kRunningMax.requests));
  TimePoint& until = ticket.load_->abandoned_until;
  until = std::min(std::max(until, now) + weight * kAbandonCost, now + kAbandonDebtMax * 5 / 4);
}

Ticket* Admission::Release(const Ticket& left) {
  if (left.load_ == nullptr || left.load_->waiting.empty() || !MayRun(left)) return nullptr;
  Ticket* const next = left.load_->waiting.Take();
  Run(*next);
  return next;
}

// Not etcd's "too many requests", on which no client retries.
absl::Status Shed() {
  return net::Refusal("requests", absl::UnavailableError("bulkhead: too many requests; try again"));
}

// DEADLINE_EXCEEDED is the only code on which etcd's Go client repeats a write.
absl::Status ShedWrite() {
  return net::Refusal("requests",
                      absl::DeadlineExceededError(
                          "bulkhead: too many requests; the write was not applied, so try again"));
}

absl::Status RequestCharge::Set(size_t bytes) {
  // Requests up to this size are not charged: the bound on streams limits them.
  constexpr size_t kOrdinaryBytesMax = 4 << 10;
  if (account_ == nullptr || bytes <= kOrdinaryBytesMax) bytes = 0;
  if (bytes > charge_.bytes() && !account_->HasShare()) return net::Account::OutOfMemory();
  charge_.Set(bytes);
  return absl::OkStatus();
}

bool PoolShare::Take(size_t count) {
  if (!net::WithinShare(*connection_, pool_.used + count - 1, pool_.max)) return false;
  pool_.used += count;
  taken_ += count;
  if (connection_ != &taken_) *connection_ += count;
  return true;
}

void PoolShare::Return(size_t count) {
  pool_.used -= count;
  taken_ -= count;
  if (connection_ != &taken_) *connection_ -= count;
}

}  // namespace bulkhead::frontend
