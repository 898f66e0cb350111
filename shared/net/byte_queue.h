#pragma once

#include <string>
#include <string_view>

#include "shared/net/account.h"

namespace bulkhead::net {

// Contiguous bytes, added at the back and taken from the front. An empty queue holds little memory.
class ByteQueue {
 public:
  // Its memory counts against `account` while it exceeds kIdleBytesMax.
  explicit ByteQueue(Account* account = nullptr) : charge_(account) {}

  bool empty() const { return bytes_.empty(); }
  size_t size() const { return bytes_.size() - head_; }
  // Valid until the next change.
  std::string_view view() const { return {bytes_.data() + head_, size()}; }

  bool Fits(size_t more) const { return bytes_.size() + more <= bytes_.capacity(); }

  // Makes room for `more` bytes.
  void Reserve(size_t more) {
    if (Fits(more)) return;
    // Moving no more than was consumed keeps the cost per byte constant.
    if (head_ > 0 && head_ >= size()) {
      bytes_.erase(0, head_);
      head_ = 0;
    }
    bytes_.reserve(bytes_.size() + more);
    if (bytes_.capacity() > kIdleBytesMax) charge_.Set(bytes_.capacity());
  }

  void Append(std::string_view bytes) {
    Reserve(bytes.size());
    bytes_.append(bytes);
  }

  void Consume(size_t count) {
    head_ += count;
    head_ == bytes_.size() ? Clear() : charge_.NoteProgress(count);
  }

  // Takes back the last `count` bytes.
  void Retract(size_t count) { count == size() ? Clear() : bytes_.resize(bytes_.size() - count); }

  void Clear() {
    head_ = 0;
    bytes_.clear();
    if (bytes_.capacity() <= kIdleBytesMax) return;
    std::string().swap(bytes_);
    charge_.Set(0);
  }

  bool charged() const { return charge_.bytes() > 0; }

 private:
  static constexpr size_t kIdleBytesMax = 512;

  std::string bytes_;
  size_t head_ = 0;
  Charge charge_;
};

}  // namespace bulkhead::net
