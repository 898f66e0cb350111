#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "shared/net/http.h"

namespace bulkhead::net {

// Parses one HTTP/1.x request, a step at a time.
class Http1Parser {
 public:
  // Of the request line and headers, and of a chunk's size line or the trailers.
  static constexpr size_t kHeaderBytesMax = 64 << 10;

  struct Step {
    size_t consumed = 0;    // Zero when it needs more input.
    std::string_view body;  // Within the input.
    int error_status = 0;   // The HTTP status that a bad request deserves.
    std::string error;
  };

  Http1Parser();
  ~Http1Parser();

  // The input begins with whatever the last step did not consume. No step passes the end of the
  // headers or of the request.
  Step Parse(std::string_view input);

  bool headers_done() const;
  bool done() const;

  // These hold once the headers are done.
  const HttpRequest& request() const;
  HttpRequest& request();
  bool is_http10() const;
  bool keep_alive() const;
  // Zero for a chunked body.
  size_t content_length() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Such as "Not Found".
std::string_view ReasonPhrase(int status);

}  // namespace bulkhead::net
