#include "shared/net/protocols/idle_reset_filter.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>

namespace bulkhead::net {
namespace {

constexpr size_t kHeaderBytes = 9;
constexpr size_t kResetPayloadBytes = 4;

uint32_t BigEndian(std::string_view bytes) {
  uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

}  // namespace

void IdleResetFilter::Feed(std::string_view bytes, absl::FunctionRef<void(std::string_view)> pass) {
  size_t kept = 0;  // Bytes at the front that are yet to be passed on, in one piece.
  const auto pass_kept = [&] {
    if (kept > 0) pass(bytes.substr(0, kept));
    bytes.remove_prefix(kept);
    kept = 0;
  };
  while (kept < bytes.size()) {
    size_t size = std::min(payload_left_, bytes.size() - kept);
    if (size > 0) {
      payload_left_ -= size;
    } else if (split_header_.empty() && bytes.size() - kept >= kHeaderBytes) {
      size = kHeaderBytes;
      BeginFrame(bytes.substr(kept, size));
    } else {
      pass_kept();
      const std::string_view part = bytes.substr(0, kHeaderBytes - split_header_.size());
      split_header_.append(part);
      bytes.remove_prefix(part.size());
      if (split_header_.size() < kHeaderBytes) return;
      BeginFrame(split_header_);
      if (!dropping_) pass(split_header_);
      split_header_.clear();
    }
    if (dropping_) {
      pass_kept();
      bytes.remove_prefix(size);
    } else {
      kept += size;
    }
  }
  pass_kept();
}

void IdleResetFilter::BeginFrame(std::string_view header) {
  payload_left_ = BigEndian(header.substr(0, 3));
  const uint32_t stream = BigEndian(header.substr(5, 4)) & INT32_MAX;
  if (header[3] == NGHTTP2_HEADERS) last_opened_ = std::max(last_opened_, stream);
  dropping_ = header[3] == NGHTTP2_RST_STREAM && payload_left_ == kResetPayloadBytes &&
              stream > last_opened_;
}

}  // namespace bulkhead::net
