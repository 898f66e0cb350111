#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "shared/base/time.h"

// A server's connections share a bounded amount of memory and a bounded number of streams. Each
// connection has an Account of what it holds, and the server's Ledger has the totals.
namespace bulkhead::net {

// A connection may take more of a resource as long as it holds less than remains free. So a lone
// connection gets at most half, N greedy connections settle at 1/(N+1) each, and a newcomer always
// finds room.
inline bool WithinShare(size_t mine, size_t total, size_t max) { return mine + total < max; }

// A server's bounds, and the totals over its accounts.
struct Ledger {
  size_t bytes_max = 0;
  size_t streams_max = 0;
  Duration half_sent_timeout{};
  size_t bytes = 0;
  size_t streams = 0;
  size_t connections = 0;  // Without the surplus ones.
};

// What one connection holds. It outlives the connection's calls and their handlers.
class Account {
 public:
  // A surplus connection was accepted beyond the bound on connections. It lives for a few seconds,
  // to answer a probe or to tell the client why it is refused.
  Account(Ledger& ledger, bool surplus, std::string address = {})
      : ledger_(ledger), surplus_(surplus), address_(std::move(address)) {}
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  const Ledger& ledger() const { return ledger_; }
  // The client's, for logs.
  const std::string& address() const { return address_; }
  size_t bytes() const { return bytes_; }
  // The total that the connection has ever released. A stalled connection's total stops growing.
  size_t released_bytes() const { return released_bytes_; }

  void OpenStream() { ++streams_, ++ledger_.streams; }
  void CloseStream() { --streams_, --ledger_.streams; }

  // Whether a call may begin. An urgent call is admitted under looser bounds.
  absl::Status AdmitCall(bool urgent) const;
  // Whether the connection is within its share of memory, and so may keep buffering input.
  bool HasShare() const {
    return WithinShare(bytes_, ledger_.bytes, ledger_.bytes_max) || is_peer_ ||
           (bytes_ <= kBytesFloor && ledger_.bytes < 2 * ledger_.bytes_max);
  }
  // Whether memory is short, so that streams with flow control should queue as little as they can.
  bool crowded() const { return ledger_.bytes >= ledger_.bytes_max / 4; }
  // Whether a response of this size, which flow control cannot hold back, may be queued.
  bool Affords(size_t bytes) const { return bytes <= kSmallBytesMax || AffordsLarge(bytes); }
  static absl::Status OutOfMemory();

  // Marks the connection as another member's, which is never refused or closed to make room.
  void MarkAsPeer() { is_peer_ = true; }
  bool is_peer() const { return is_peer_; }
  bool surplus() const { return surplus_ && !is_peer_; }

  // The services' own state for this connection, made at first use. Every caller must use the same
  // T.
  template <typename T>
  T& State() {
    if (state_ == nullptr) state_ = std::make_shared<T>();
    return *static_cast<T*>(state_.get());
  }

 private:
  friend class Charge;

  // A connection may always have this much, even if the others have taken everything else.
  static constexpr size_t kBytesFloor = 64 << 10;
  static constexpr size_t kStreamsFloor = 8;
  static constexpr size_t kSmallBytesMax = 2 << 10;

  bool AffordsLarge(size_t bytes) const;

  Ledger& ledger_;
  size_t bytes_ = 0;
  size_t released_bytes_ = 0;
  size_t streams_ = 0;
  const bool surplus_;
  const std::string address_;
  bool is_peer_ = false;
  std::shared_ptr<void> state_;
};

// Bytes that count against an account, if there is one, for as long as this lives.
class Charge {
 public:
  explicit Charge(Account* account) : account_(account) {}
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { Set(0); }

  size_t bytes() const { return bytes_; }

  void Set(size_t bytes) {
    if (bytes == bytes_) return;
    if (account_ != nullptr) {
      if (bytes < bytes_) account_->released_bytes_ += bytes_ - bytes;
      account_->bytes_ += bytes - bytes_;
      account_->ledger_.bytes += bytes - bytes_;
    }
    bytes_ = bytes;
  }

  // Records that `bytes` were consumed, so the connection is not stalled, though they are not freed
  // yet.
  void NoteProgress(size_t bytes) {
    if (account_ != nullptr && bytes_ > 0) account_->released_bytes_ += bytes;
  }

 private:
  Account* account_;
  size_t bytes_ = 0;
};

}  // namespace bulkhead::net
