#pragma once

#include <nghttp2/nghttp2.h>

#include <cstdint>
#include <string_view>

// What gRPC and plain HTTP streams both need of nghttp2.
namespace bulkhead::net {

// A call whose headers are larger, as HTTP/2 counts them, ends with RESOURCE_EXHAUSTED.
inline constexpr size_t kMetadataBytesMax = 64 << 10;
// What HTTP/2 counts for a header besides its name and value.
inline constexpr size_t kHeaderOverheadBytes = 32;

inline std::string_view View(nghttp2_rcbuf* buffer) {
  const nghttp2_vec bytes = nghttp2_rcbuf_get_buf(buffer);
  return {reinterpret_cast<const char*>(bytes.base), bytes.len};
}

inline nghttp2_nv MakeHeader(std::string_view name, std::string_view value, uint8_t flags) {
  return {reinterpret_cast<uint8_t*>(const_cast<char*>(name.data())),
          reinterpret_cast<uint8_t*>(const_cast<char*>(value.data())), name.size(), value.size(),
          flags};
}

// Left alone, nghttp2 serves the oldest stream first, and a busy one would starve the rest.
inline void TakeTurns(nghttp2_session* h2, int32_t id) {
  const nghttp2_extpri priority{.urgency = NGHTTP2_EXTPRI_DEFAULT_URGENCY, .inc = 1};
  nghttp2_session_change_extpri_stream_priority(h2, id, &priority, /*ignore_client_signal=*/1);
}

}  // namespace bulkhead::net
