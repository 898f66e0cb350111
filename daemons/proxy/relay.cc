#include "daemons/proxy/relay.h"

#include <functional>

#include "shared/net/refusals.h"

namespace bulkhead::proxy {
namespace {

// Of all the requests that members have yet to answer.
constexpr size_t kRequestBytesMax = 512 << 20;
size_t all_request_bytes = 0;

class Relay : public net::CallHandler {
 public:
  Relay(Upstream& upstream, const Route& route, net::Call& call)
      : route_(route), call_(call), rpc_(upstream) {}
  ~Relay() override { all_request_bytes -= request_bytes_; }

  void OnMessage(std::string_view message) override {
    if (all_request_bytes > kRequestBytesMax) {
      return call_.Finish(net::Refusal("proxy_request_bytes",
                                       absl::UnavailableError("bulkhead: too many requests")));
    }
    request_bytes_ = message.size();
    all_request_bytes += request_bytes_;
    std::string translated;
    if (!Translate(route_.translation.request, message, translated)) return;
    const Caller caller = Caller::Of(call_);
    if (route_.response_stream) {
      rpc_.Open(route_.path, caller,
                {.on_message =
                     [this](std::string_view response) {
                       Respond(response);
                       rpc_.PauseReading(!call_.HasRoom());
                     },
                 .on_end = [this](const absl::Status& status) { call_.Finish(status); }},
                call_.deadline());
      return rpc_.Write(message, /*is_last=*/true);
    }
    const auto done = [this](const absl::Status& status, std::string_view response) {
      if (status.ok()) Respond(response);
      call_.Finish(status);
    };
    if (route_.cache != nullptr) reader_ = route_.cache->Read(caller, message, done);
    if (!reader_) rpc_.Ask(route_.path, caller, message, done, call_.deadline());
  }

  void OnRoom() override { rpc_.PauseReading(false); }

 private:
  bool Translate(const std::function<absl::Status(std::string&)>& change, std::string_view& message,
                 std::string& storage) {
    if (!change) return true;
    storage = message;
    const absl::Status status = change(storage);
    message = storage;
    if (!status.ok()) call_.Finish(status);
    return status.ok();
  }

  void Respond(std::string_view response) {
    std::string translated;
    if (Translate(route_.translation.response, response, translated)) call_.Write({response});
  }

  const Route& route_;
  net::Call& call_;
  size_t request_bytes_ = 0;
  Rpc rpc_;
  std::unique_ptr<ReadCache::Reader> reader_;
};

}  // namespace

std::unique_ptr<net::CallHandler> NewRelay(Upstream& upstream, const Route& route,
                                           net::Call& call) {
  return std::make_unique<Relay>(upstream, route, call);
}

}  // namespace bulkhead::proxy
