#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace bulkhead::net {

// Removes from a client's HTTP/2 input each RST_STREAM for a stream that it never opened. gRPC's C
// core sends one when a call is cancelled before its headers have left. etcd ignores the frame, but
// nghttp2 would close the connection, and so fail all its other calls.
class IdleResetFilter {
 public:
  // Gives `pass` the rest of the input, which begins with the client's preface. Holds back at most
  // an incomplete frame header.
  void Feed(std::string_view bytes, absl::FunctionRef<void(std::string_view)> pass);

 private:
  // Notes the frame that begins with `header`, and whether to drop it.
  void BeginFrame(std::string_view header);

  size_t payload_left_ = 24;  // At first, the preface.
  bool dropping_ = false;
  uint32_t last_opened_ = 0;
  std::string split_header_;
};

}  // namespace bulkhead::net
