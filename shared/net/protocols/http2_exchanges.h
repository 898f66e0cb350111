#pragma once

#include <nghttp2/nghttp2.h>

#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/net/connection.h"

namespace bulkhead::net {

// The streams of one HTTP/2 connection that are plain HTTP, not gRPC. Only a TLS connection has
// them, since its client may choose HTTP/2 for any request. Events for other streams are ignored.
class Http2Exchanges {
 public:
  Http2Exchanges(Connection& connection, nghttp2_session* h2);
  ~Http2Exchanges();

  // The headers of every stream pass here, since the content type may come last.
  void OnHeader(nghttp2_rcbuf* name, nghttp2_rcbuf* value);
  // Whether the headers since the last ForgetHeaders are a request for us.
  bool WantsStream() const;
  void Start(int32_t id);
  void ForgetHeaders();

  void OnData(int32_t id, std::string_view bytes);
  void OnRequestEnd(int32_t id);
  void OnResponseEnd(int32_t id);
  void OnClosed(int32_t id);

  // As in Session.
  void Settle();
  void EndCalls();
  // Tells nghttp2 of what was written since the last time.
  void Submit();

 private:
  class Stream;

  Stream* Find(int32_t id);

  Connection& connection_;
  nghttp2_session* const h2_;
  std::vector<std::pair<nghttp2_rcbuf*, nghttp2_rcbuf*>> headers_;
  size_t header_bytes_ = 0;
  bool is_grpc_ = false;
  size_t queued_bytes_ = 0;
  std::set<int32_t> unsettled_;
  std::set<int32_t> unwritten_;
  std::map<int32_t, std::unique_ptr<Stream>> streams_;
};

}  // namespace bulkhead::net
