#include "shared/ring/ring.h"

#include <cstring>

#include "shared/base/check.h"

namespace bulkhead::ring {
namespace {

struct FrameHeader {
  uint32_t size;
  uint32_t tag;
};

// Fills the end of the ring, so that no frame is split there.
constexpr uint32_t kPaddingTag = 0;

size_t Footprint(size_t size) {
  return (size + 2 * sizeof(FrameHeader) - 1) & ~(sizeof(FrameHeader) - 1);
}

}  // namespace

size_t Writer::PaddingBefore(size_t size) const {
  const size_t to_end = data_.size() - (position_ & (data_.size() - 1));
  return Footprint(size) > to_end ? to_end : 0;
}

bool Writer::Fits(size_t size) {
  const uint64_t end = position_ + PaddingBefore(size) + Footprint(size);
  if (end - read_seen_ <= data_.size()) return true;
  read_seen_ = cursors_.read.load(std::memory_order_acquire);
  return end - read_seen_ <= data_.size();
}

char* Writer::Reserve(uint32_t tag, size_t size) {
  CHECK(tag != kPaddingTag && size <= frame_bytes_max());
  if (!Fits(size)) return nullptr;
  const auto place = [this](uint32_t frame_tag, size_t frame_size) {
    char* start = &data_[position_ & (data_.size() - 1)];
    const FrameHeader header{static_cast<uint32_t>(frame_size), frame_tag};
    std::memcpy(start, &header, sizeof header);
    position_ += Footprint(frame_size);
    return start + sizeof header;
  };
  if (const size_t padding = PaddingBefore(size)) place(kPaddingTag, padding - sizeof(FrameHeader));
  return place(tag, size);
}

bool Writer::Publish() {
  if (published_ == position_) return false;
  published_ = position_;
  cursors_.written.store(position_, std::memory_order_release);
  return true;
}

bool Reader::Refresh() {
  written_seen_ = cursors_.written.load(std::memory_order_acquire);
  return written_seen_ != position_;
}

absl::StatusOr<std::optional<Frame>> Reader::Next() {
  while (position_ != written_seen_) {
    const size_t offset = position_ & (data_.size() - 1);
    const uint64_t unread = written_seen_ - position_;
    FrameHeader header{};
    std::memcpy(&header, &data_[offset], sizeof header);
    const size_t footprint = Footprint(header.size);
    if (unread > data_.size() || footprint > unread || footprint > data_.size() - offset) {
      return absl::DataLossError("a frame overruns its ring");
    }
    position_ += footprint;
    if (header.tag != kPaddingTag) {
      return Frame{header.tag, {data_.data() + offset + sizeof header, header.size}};
    }
  }
  return std::nullopt;
}

bool Reader::Release() {
  if (released_ == position_) return false;
  released_ = position_;
  cursors_.read.store(position_, std::memory_order_release);
  return true;
}

}  // namespace bulkhead::ring
