#pragma once

#include <string>
#include <string_view>

namespace bulkhead::net {

// Contiguous bytes, added at the back and taken from the front. An empty queue holds little memory.
class ByteQueue {
 public:
  bool empty() const { return bytes_.empty(); }
  size_t size() const { return bytes_.size() - head_; }
  // Valid until the next change.
  std::string_view view() const { return {bytes_.data() + head_, size()}; }

  // Makes room for `more` bytes.
  void Reserve(size_t more) {
    if (bytes_.size() + more <= bytes_.capacity()) return;
    // Moving no more than was consumed keeps the cost per byte constant.
    if (head_ > 0 && head_ >= size()) {
      bytes_.erase(0, head_);
      head_ = 0;
    }
    bytes_.reserve(bytes_.size() + more);
  }

  void Append(std::string_view bytes) {
    Reserve(bytes.size());
    bytes_.append(bytes);
  }

  void Consume(size_t count) {
    head_ += count;
    if (head_ == bytes_.size()) Clear();
  }

  void Clear() {
    head_ = 0;
    bytes_.clear();
    if (bytes_.capacity() > kIdleBytesMax) std::string().swap(bytes_);
  }

 private:
  static constexpr size_t kIdleBytesMax = 512;

  std::string bytes_;
  size_t head_ = 0;
};

}  // namespace bulkhead::net
