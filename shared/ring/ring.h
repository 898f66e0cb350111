#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

// A lock-free queue of variable-length frames, for one writer and one reader that share memory.
namespace bulkhead::ring {

// Two cache lines on x86-64, which fetches them in pairs, or one on the ARM64 processors with the
// widest lines.
inline constexpr size_t kCacheLineBytes = 128;

// Positions count bytes since the ring was made, and never wrap.
struct Cursors {
  alignas(kCacheLineBytes) std::atomic<uint64_t> written;
  alignas(kCacheLineBytes) std::atomic<uint64_t> read;
};
static_assert(std::atomic<uint64_t>::is_always_lock_free);

struct Frame {
  uint32_t tag = 0;  // Chosen by the writer. Never zero.
  std::string_view bytes;
};

class Writer {
 public:
  // The size of `data` is a power of two.
  Writer(Cursors& cursors, std::span<char> data) : cursors_(cursors), data_(data) {}

  // A frame this small fits an empty ring wherever its cursors stand.
  size_t frame_bytes_max() const { return data_.size() / 4; }

  bool Fits(size_t size);
  // Whether the reader has released every frame before `position`.
  bool IsReleased(uint64_t position) const {
    return cursors_.read.load(std::memory_order_acquire) >= position;
  }
  // Returns where to put the frame's `size` bytes, or null if the ring is too full.
  char* Reserve(uint32_t tag, size_t size);
  // Shows the reserved frames to the reader. Returns whether there were any.
  bool Publish();
  uint64_t position() const { return position_; }

 private:
  size_t PaddingBefore(size_t size) const;

  Cursors& cursors_;
  std::span<char> data_;
  uint64_t position_ = 0;
  uint64_t published_ = 0;
  uint64_t read_seen_ = 0;
};

class Reader {
 public:
  Reader(Cursors& cursors, std::span<const char> data) : cursors_(cursors), data_(data) {}

  // Takes in what has been published since the last call. Returns whether any frame is unread.
  bool Refresh();
  // The next frame as of the last Refresh, valid until Release. The writer is not trusted: an
  // impossible frame is an error.
  absl::StatusOr<std::optional<Frame>> Next();
  // Gives the space of the frames read back to the writer. Returns whether there were any.
  bool Release();
  uint64_t position() const { return position_; }

 private:
  Cursors& cursors_;
  std::span<const char> data_;
  uint64_t position_ = 0;
  uint64_t released_ = 0;
  uint64_t written_seen_ = 0;
};

}  // namespace bulkhead::ring
