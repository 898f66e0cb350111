#pragma once

#include <nghttp2/nghttp2.h>
#include <zlib.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>

#include "shared/base/check.h"
#include "shared/net/grpc_wire.h"

// What a gRPC client sends, byte for byte.
namespace bulkhead::test {

using Headers = std::map<std::string, std::string>;

inline std::string BigEndian(uint32_t number) { return {net::MessagePrefix(number).data() + 1, 4}; }
inline uint32_t Number(std::string_view bytes) {
  return net::MessageSize("." + std::string(bytes));
}
inline std::string Message(const std::string& text) { return '\0' + BigEndian(text.size()) + text; }

inline std::string GzipMessage(std::string text) {
  z_stream stream{};
  // A small window and little memory make it quick to start.
  CHECK(deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, 9 + 16, 1, Z_DEFAULT_STRATEGY) == Z_OK);
  std::string packed(deflateBound(&stream, text.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  CHECK(deflate(&stream, Z_FINISH) == Z_STREAM_END);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return '\1' + BigEndian(packed.size()) + packed;
}

inline std::string FrameText(int type, int flags, uint32_t stream, const std::string& payload) {
  return BigEndian(payload.size()).substr(1) + static_cast<char>(type) + static_cast<char>(flags) +
         BigEndian(stream) + payload;
}

inline std::string Data(uint32_t stream, const std::string& bytes, bool last = true) {
  return FrameText(NGHTTP2_DATA, last ? NGHTTP2_FLAG_END_STREAM : 0, stream, bytes);
}

inline std::string Ping() { return FrameText(NGHTTP2_PING, 0, 0, "12345678"); }

inline std::string WindowUpdate(uint32_t stream, uint32_t bytes) {
  return FrameText(NGHTTP2_WINDOW_UPDATE, 0, stream, BigEndian(bytes));
}

// An empty value in `headers` leaves a usual header out.
inline std::string Open(uint32_t stream, const std::string& method, Headers headers = {}) {
  headers.insert({{":method", "POST"},
                  {":scheme", "http"},
                  {":path", "/t.T/" + method},
                  {":authority", "/a/socket/path"},
                  {"content-type", "application/grpc"}});
  const auto literal = [](const std::string& text) {
    std::string size(1, static_cast<char>(std::min<size_t>(text.size(), 127)));
    if (text.size() < 127) return size + text;
    size_t rest = text.size() - 127;
    for (; rest >= 128; rest >>= 7) size += static_cast<char>(rest | 128);
    return size + static_cast<char>(rest) + text;
  };
  std::string block;
  for (const auto& [name, value] : headers) {
    if (!value.empty()) block += '\0' + literal(name) + literal(value);
  }
  return FrameText(NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS, stream, block);
}

inline const std::string& Preface() {
  static const std::string kPreface =
      NGHTTP2_CLIENT_MAGIC + FrameText(NGHTTP2_SETTINGS, 0, 0, "") + WindowUpdate(0, 1 << 30);
  return kPreface;
}

}  // namespace bulkhead::test
