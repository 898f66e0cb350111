#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shared/net/http.h"

namespace bulkhead::net {

// Parses one HTTP/1.x request, a step at a time. It takes what Go's server takes, such as bare line
// feeds and folded headers.
class Http1Parser {
 public:
  // The limit on the request line with its headers, on a chunk's size line, and on the trailers.
  static constexpr size_t kHeaderBytesMax = 64 << 10;

  struct Step {
    size_t consumed = 0;    // Zero when it needs more input.
    std::string_view body;  // Within the input.
    int error_status = 0;   // The HTTP status that a bad request deserves.
    std::string error;
  };

  // The input begins with whatever the last step did not consume. No step passes the end of the
  // headers or of the request.
  Step Parse(std::string_view input);

  bool headers_done() const { return state_ > State::kHeaders; }
  bool done() const { return state_ == State::kDone; }

  // These hold once the headers are done.
  const HttpRequest& request() const { return request_; }
  HttpRequest& request() { return request_; }
  bool is_http10() const { return is_http10_; }
  bool keep_alive() const { return keep_alive_; }
  // Zero for a chunked body.
  size_t content_length() const { return content_length_; }

 private:
  enum class State : uint8_t {
    kRequestLine,
    kHeaders,
    kBody,
    kChunkSize,
    kChunk,
    kChunkEnd,
    kTrailers,
    kDone,
  };

  // A line comes without its end. `has_return` says whether that was CR LF.
  Step OnLine(std::string_view line, bool has_return);
  Step OnRequestLine(std::string_view line);
  Step OnHeader(std::string_view line);
  Step OnHeadersEnd();
  Step ChooseFraming();
  Step OnChunkSize(std::string_view line);

  State state_ = State::kRequestLine;
  HttpRequest request_;
  std::string target_host_;
  bool is_http10_ = false;
  bool keep_alive_ = false;
  size_t content_length_ = 0;
  size_t remaining_ = 0;      // Of the body or the chunk.
  size_t section_bytes_ = 0;  // Counted against kHeaderBytesMax.
  size_t chunk_padding_ = 0;  // Bytes of chunk extensions, beyond what the chunks' data earns.
  size_t searched_ = 0;       // How much of the unconsumed input has no line feed.
};

// Such as "Not Found".
std::string_view ReasonPhrase(int status);

}  // namespace bulkhead::net
