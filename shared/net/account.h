#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <memory>

#include "shared/base/time.h"

// What each connection holds of what a server's connections share.
namespace bulkhead::net {

// A connection may take more while it has less than is left. So one gets at most half, N that all
// want more settle at 1/(N+1) each, and there is room for a newcomer.
inline bool WithinShare(size_t mine, size_t total, size_t max) { return mine + total < max; }

// The sums of a server's accounts.
struct Ledger {
  size_t bytes_max = 0;
  size_t streams_max = 0;
  Duration half_sent_timeout{};
  size_t bytes = 0;
  size_t streams = 0;
};

// One connection's. It outlives the connection's calls and their handlers.
class Account {
 public:
  // A surplus connection is one too many, and is only there to be told so.
  Account(Ledger& ledger, bool surplus) : ledger_(ledger), surplus_(surplus) {}
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;

  const Ledger& ledger() const { return ledger_; }
  size_t bytes() const { return bytes_; }
  // All that it has ever given back, which shows whether it moves.
  size_t released_bytes() const { return released_bytes_; }

  void OpenStream() { ++streams_, ++ledger_.streams; }
  void CloseStream() { --streams_, --ledger_.streams; }

  // Whether a call may begin. An urgent one finds room where others do not.
  absl::Status AdmitCall(bool urgent) const;
  // Whether it may keep what it holds while it waits for more input.
  bool HasShare() const {
    return WithinShare(bytes_, ledger_.bytes, ledger_.bytes_max) || is_peer_ ||
           (bytes_ <= kBytesFloor && ledger_.bytes < 2 * ledger_.bytes_max);
  }
  // Whether sources that can wait should queue as little as they can.
  bool crowded() const { return ledger_.bytes >= ledger_.bytes_max / 4; }
  // Whether a response that cannot wait may be queued.
  bool Affords(size_t bytes) const { return bytes <= kSmallBytesMax || AffordsLarge(bytes); }
  static absl::Status OutOfMemory();

  // The other end has proved to be a peer, which is never refused or cut to make room.
  void Vouch() { is_peer_ = true; }
  bool is_peer() const { return is_peer_; }
  bool surplus() const { return surplus_ && !is_peer_; }

  // What the services keep about this connection, made at first use. All must ask for one type.
  template <typename T>
  T& State() {
    if (state_ == nullptr) state_ = std::make_shared<T>();
    return *static_cast<T*>(state_.get());
  }

 private:
  friend class Charge;

  // What a connection may have though others have taken all the rest.
  static constexpr size_t kBytesFloor = 64 << 10;
  static constexpr size_t kStreamsFloor = 8;
  static constexpr size_t kSmallBytesMax = 2 << 10;

  bool AffordsLarge(size_t bytes) const;

  Ledger& ledger_;
  size_t bytes_ = 0;
  size_t released_bytes_ = 0;
  size_t streams_ = 0;
  const bool surplus_;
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

  // Some of the bytes have done their work, though their memory is not free yet.
  void NoteProgress(size_t bytes) {
    if (account_ != nullptr && bytes_ > 0) account_->released_bytes_ += bytes;
  }

 private:
  Account* account_;
  size_t bytes_ = 0;
};

}  // namespace bulkhead::net
