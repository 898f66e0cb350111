#include "shared/gateway/gateway.h"

#include <absl/container/flat_hash_map.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>

#include "proto/bulkhead/route.pb.h"
#include "shared/gateway/json_call.h"
#include "shared/gateway/odd_paths.h"
#include "shared/gateway/plain_error.h"
#include "shared/gateway/websocket.h"

namespace bulkhead::gateway {
namespace {

constexpr std::string_view kRoot = "/v3/";
constexpr std::string_view kOldRoot = "/v3beta/";

// From "/package.Service/Method". Null for a method that the API's descriptors lack.
const google::protobuf::MethodDescriptor* FindDescriptor(std::string_view path) {
  std::string name(path.substr(1));
  std::replace(name.begin(), name.end(), '/', '.');
  return google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name);
}

class Router {
 public:
  Router(EventLoop& loop, const net::MethodTable& methods, size_t message_bytes_max)
      : loop_(loop), message_bytes_max_(message_bytes_max) {
    for (const auto& [path, method] : methods) {
      if (const auto* descriptor = FindDescriptor(path)) Add(*descriptor, method);
    }
  }

  std::unique_ptr<net::HttpHandler> operator()(net::HttpExchange& exchange) const {
    const std::string& path = exchange.request().path;
    if (!routes_.contains(path) && AnswerOddPath(exchange)) return nullptr;
    if (path == "/v3") {
      Redirect(exchange, std::string(kRoot));
      return nullptr;
    }
    if (!path.starts_with(kRoot) && !path.starts_with(kOldRoot)) {
      RespondPlainError(exchange, 404, "404 page not found\n");
      return nullptr;
    }
    if (!IsWebSocketUpgrade(exchange.request())) return Dispatch(exchange);
    return ServeWebSocket(
        exchange, [this](net::HttpExchange& post) { return Dispatch(post); },
        JsonBytesMax(message_bytes_max_));
  }

 private:
  void Add(const google::protobuf::MethodDescriptor& descriptor, const net::Method& method) {
    auto* factory = google::protobuf::MessageFactory::generated_factory();
    const Route route{.method = &method,
                      .response_stream = descriptor.server_streaming(),
                      .request = factory->GetPrototype(descriptor.input_type()),
                      .response = factory->GetPrototype(descriptor.output_type()),
                      .message_bytes_max = message_bytes_max_};
    for (const std::string& path : descriptor.options().GetRepeatedExtension(routepb::post)) {
      routes_[path] = route;
      routes_[std::string(kOldRoot) + path.substr(kRoot.size())] = route;
    }
  }

  std::unique_ptr<net::HttpHandler> Dispatch(net::HttpExchange& exchange) const {
    const auto route = routes_.find(exchange.request().path);
    if (route == routes_.end()) {
      RespondError(exchange, absl::NotFoundError("Not Found"));
    } else if (exchange.request().method != "POST") {
      RespondError(exchange, absl::UnimplementedError("Method Not Allowed"));
    } else {
      return StartJsonCall(loop_, route->second, exchange);
    }
    return nullptr;
  }

  EventLoop& loop_;
  size_t message_bytes_max_;
  absl::flat_hash_map<std::string, Route> routes_;
};

}  // namespace

net::HttpService MakeJsonService(EventLoop& loop, const net::MethodTable& methods,
                                 size_t message_bytes_max) {
  return Router(loop, methods, message_bytes_max);
}

}  // namespace bulkhead::gateway
