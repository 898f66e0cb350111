// bulkhead-floor: a front end's gRPC server with nothing behind it.
//
// It answers every Range with an empty message, so that scripts/bench can tell what a request costs
// before any of a member's work begins.

#include <csignal>
#include <iostream>

#include "shared/base/listen.h"
#include "shared/net/server.h"

namespace bulkhead {
namespace {

class EmptyHandler : public net::CallHandler {
 public:
  explicit EmptyHandler(net::Call& call) : call_(call) {}

  void OnMessage(std::string_view /*message*/) override {
    call_.Write({});
    call_.Finish(absl::OkStatus());
  }

 private:
  net::Call& call_;
};

absl::Status Serve(std::string_view address) {
  const absl::StatusOr<Url> url = Url::Parse(address);
  if (!url.ok()) return url.status();
  if (url->scheme != "http") return absl::InvalidArgumentError("the URL must begin with http://");
  absl::StatusOr<Fd> listener = ListenOnTcp(*url, /*reuse_port=*/false);
  if (!listener.ok()) return listener.status();

  net::MethodTable methods;
  methods["/etcdserverpb.KV/Range"].start = [](net::Call& call) {
    return std::make_unique<EmptyHandler>(call);
  };
  EventLoop loop;
  net::Server server(loop, {});
  server.Serve(*std::move(listener), {.grpc = &methods});
  std::cerr << "ready to serve client requests\n";
  loop.Run();
  return absl::OkStatus();
}

}  // namespace
}  // namespace bulkhead

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: bulkhead-floor http://HOST:PORT\n";
    return 2;
  }
  std::signal(SIGPIPE, SIG_IGN);
  const absl::Status status = bulkhead::Serve(argv[1]);
  if (!status.ok()) std::cerr << "bulkhead-floor: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
