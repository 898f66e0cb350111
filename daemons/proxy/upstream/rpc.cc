#include "daemons/proxy/upstream/rpc.h"

#include <utility>

#include "shared/base/log.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::proxy {

void Rpc::Ask(const std::string& path, const Caller& caller, std::string_view request, Done done,
              TimePoint deadline) {
  call_.PrepareUnary(
      OptionsFor(caller, deadline),
      [this, done = std::move(done)](const absl::Status& status, dial::Response& response) {
        NoteEnd(status);
        const std::string_view bytes = status.ok() ? response.Bytes() : "";
        if (status.ok()) upstream_.NoteResponse(bytes);
        done(status, bytes);
      });
  call_.Write(request);
  Launch(path);
}

void Rpc::Open(const std::string& path, const Caller& caller, Stream stream, TimePoint deadline) {
  call_.PrepareStream(
      OptionsFor(caller, deadline),
      [on_message = std::move(stream.on_message)](dial::Response& response) {
        on_message(response.Bytes());
      },
      [this, on_end = std::move(stream.on_end)](const absl::Status& status) {
        NoteEnd(status);
        on_end(status);
      });
  Launch(path);
}

void Rpc::Cancel() {
  unlink();
  call_.Cancel();
}

dial::CallOptions Rpc::OptionsFor(const Caller& caller, TimePoint deadline) const {
  return {.token = caller.token,
          .requires_leader = caller.requires_leader,
          .is_relayed = !caller.is_proxy && !upstream_.options().lend_cert_identity,
          .deadline = deadline};
}

void Rpc::Launch(const std::string& path) {
  unlink();  // An earlier call may still be listed.
  path_ = path;
  upstream_.Launch(*this);
}

void Rpc::NoteEnd(const absl::Status& status) {
  unlink();
  if (!status.ok()) upstream_.NoteFailure();
  if (upstream_.options().log_calls)
    log::Info("a call ended", {{"method", path_}, {"code", net::CodeName(status.code())}});
}

}  // namespace bulkhead::proxy
