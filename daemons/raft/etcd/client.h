#pragma once

#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemons/raft/dial/http_call.h"
#include "daemons/raft/dial/tls_client.h"
#include "shared/config/config.h"

namespace bulkhead::raft::etcd {

// Marks our own requests, so that two of our members never take each other for etcd.
inline constexpr std::string_view kOwnHeader = "x-bulkhead";

// What all connections to etcd's members share.
struct Dialling {
  Dialling(EventLoop& event_loop, const Config& config);

  EventLoop& loop;
  net::Resolver resolver;
  ConnectOptions options;
  std::optional<TlsClientContext> tls;
};

// Makes HTTP requests of one member.
class Client {
 public:
  // Requests beyond this wait, and beyond the other two are dropped.
  static constexpr size_t kConnectionsMax = 16;
  static constexpr size_t kWaitingMax = 65536;
  static constexpr size_t kWaitingBytesMax = 16 << 20;

  using Done = std::function<void(const HttpCall&)>;

  explicit Client(Dialling& dialling) : dialling_(dialling) {}

  void set_urls(std::vector<std::string> urls) { urls_ = std::move(urls); }
  // For every request.
  void set_headers(net::HttpHeaders headers) { headers_ = std::move(headers); }
  void TryNextUrl() { ++url_; }

  // On a connection of its own. Null if the member has no URL that can be dialled.
  std::unique_ptr<HttpCall> Open(HttpRequest request);
  // Poll calls `done`, if the request was made.
  void Ask(HttpRequest request, Done done = {});
  bool HasRoom() const { return waiting_.empty(); }
  void Poll();
  void Clear();

 private:
  struct Waiting {
    HttpRequest request;
    Done done;
  };
  struct Connection {
    std::unique_ptr<HttpCall> call;
    std::optional<Done> done;  // Nothing while it is idle.
    TimePoint idle_since{};
  };

  void AddCommonHeaders(HttpRequest& request) const;
  void StartWaiting();

  Dialling& dialling_;
  std::vector<std::string> urls_;
  size_t url_ = 0;
  net::HttpHeaders headers_;
  std::deque<Waiting> waiting_;
  size_t waiting_bytes_ = 0;
  std::list<Connection> connections_;
};

}  // namespace bulkhead::raft::etcd
