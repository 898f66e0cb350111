#pragma once

#include <nghttp2/nghttp2.h>

#include <map>
#include <string>

#include "shared/base/check.h"
#include "tests/support/http2_frames.h"
#include "tests/unit/net/harness.h"

// A blocking client that sees HTTP/2 frame by frame.
namespace bulkhead::test {

inline constexpr int kClosed = -1;

struct Frame {
  int type = kClosed;
  int flags = 0;
  uint32_t stream = 0;
  std::string payload;
  Headers headers;
};

class Client : public Socket {
 public:
  explicit Client(uint16_t port, bool greet = true) : Socket(port) {
    CHECK(nghttp2_hd_inflate_new(&inflater_) == 0);
    if (!greet) return;
    Send(Preface());
    Until(NGHTTP2_SETTINGS);
    Send(FrameText(NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, ""));
  }
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  ~Client() { nghttp2_hd_inflate_del(inflater_); }

  Frame Next() {
    const std::string head = Read(9);
    if (head.size() < 9) return {};
    Frame frame{.type = head[3],
                .flags = head[4],
                .stream = Number(head.substr(5)),
                .payload = Read(Number('\0' + head.substr(0, 3)))};
    if (frame.type == NGHTTP2_HEADERS) frame.headers = Inflate(frame.payload);
    if (frame.type == NGHTTP2_DATA) data[frame.stream] += frame.payload;
    if (frame.type == NGHTTP2_WINDOW_UPDATE) granted[frame.stream] += Number(frame.payload);
    return frame;
  }

  Frame Until(int type) {
    Frame frame = Next();
    while (frame.type != type && frame.type != kClosed) frame = Next();
    return frame;
  }

  Headers Trailers(uint32_t stream) {
    while (true) {
      Frame frame = Until(NGHTTP2_HEADERS);
      if (frame.type == kClosed) return {};
      if (frame.stream == stream && frame.headers.contains("grpc-status")) return frame.headers;
    }
  }

  // Returns once the server has dealt with, and answered, everything sent before. An
  // acknowledgement overtakes the answers of its own turn, hence the second ping.
  bool Sync() {
    for (int i = 0; i < 2; ++i) {
      Send(Ping());
      if (Until(NGHTTP2_PING).type == kClosed) return false;
    }
    return true;
  }

  std::map<uint32_t, std::string> data;
  std::map<uint32_t, size_t> granted;

 private:
  Headers Inflate(std::string_view block) {
    Headers headers;
    for (int flags = 0; (flags & NGHTTP2_HD_INFLATE_FINAL) == 0;) {
      nghttp2_nv field;
      const ssize_t used =
          nghttp2_hd_inflate_hd2(inflater_, &field, &flags,
                                 reinterpret_cast<const uint8_t*>(block.data()), block.size(), 1);
      CHECK(used >= 0);
      block.remove_prefix(used);
      if ((flags & NGHTTP2_HD_INFLATE_EMIT) == 0) continue;
      headers[std::string(field.name, field.name + field.namelen)] =
          std::string(field.value, field.value + field.valuelen);
    }
    nghttp2_hd_inflate_end_headers(inflater_);
    return headers;
  }

  nghttp2_hd_inflater* inflater_ = nullptr;
};

}  // namespace bulkhead::test
