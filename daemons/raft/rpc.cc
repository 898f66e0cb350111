#include "daemons/raft/rpc.h"

#include <absl/strings/str_cat.h>
#include <grpc/grpc_security_constants.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <vector>

#include "shared/base/status.h"
#include "shared/base/url.h"

namespace bulkhead::raft {
namespace {

int Millis(Duration duration) { return static_cast<int>(duration / std::chrono::milliseconds(1)); }

grpc::ChannelArguments ArgumentsFor(Rpc::Keepalive keepalive) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, Millis(keepalive.interval));
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS,
                   Millis(keepalive.timeout));  // Also TCP_USER_TIMEOUT.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return arguments;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Rpc>> Rpc::Start(grpc::CompletionQueue& queue,
                                                const std::optional<dial::Credentials>& credentials,
                                                const std::string& url, const char* method,
                                                std::string_view first, Keepalive keepalive) {
  const absl::StatusOr<Url> parsed = Url::Parse(url);
  RETURN_IF_ERROR(parsed.status());
  if (parsed->is_secure() && !credentials) {
    return absl::FailedPreconditionError(
        "dialling a peer over TLS needs --peer-trusted-ca-file, --peer-cert-file or "
        "--peer-auto-tls");
  }
  std::unique_ptr<Rpc> rpc(new Rpc);
  rpc->channel_ = grpc::CreateCustomChannel(
      parsed->GrpcTarget(),
      parsed->is_secure() ? credentials->secure() : grpc::InsecureChannelCredentials(),
      ArgumentsFor(keepalive));
  // The headers leave with the first message, so starting the call has no event of its own.
  rpc->context_.set_initial_metadata_corked(true);
  rpc->stream_ = grpc::GenericStub(rpc->channel_).PrepareCall(&rpc->context_, method, &queue);
  rpc->stream_->StartCall(nullptr);
  rpc->Write(first);
  rpc->stream_->Read(&rpc->read_buffer_, rpc->Begin(rpc->read_));
  return rpc;
}

void* Rpc::Begin(Operation& operation) {
  operation.pending = true;
  return &operation;
}

void Rpc::Complete(void* tag, bool ok) {
  auto& operation = *static_cast<Operation*>(tag);
  operation.pending = false;
  operation.rpc->OnComplete(operation, ok);
}

// A read is always outstanding while the call is open, and fails however the call ends.
void Rpc::OnComplete(const Operation& operation, bool ok) {
  if (!ok) closed_ = true;
  if (&operation != &read_) return;
  if (!ok) return stream_->Finish(&status_, Begin(finish_));
  if (grpc::Slice slice; !answer_) {
    answer_.emplace();
    if (read_buffer_.DumpToSingleSlice(&slice).ok()) answer_->assign(slice.begin(), slice.end());
  }
  stream_->Read(&read_buffer_, Begin(read_));
}

bool Rpc::ended() const { return !write_.pending && !read_.pending && !finish_.pending; }

std::string Rpc::PeerChain() const {
  const auto facts = answer_ ? context_.auth_context() : nullptr;
  if (facts == nullptr) return {};
  const auto chains = facts->FindPropertyValues(GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME);
  return chains.empty() ? std::string() : std::string(chains[0].data(), chains[0].size());
}

absl::Status Rpc::status() const {
  if (status_.ok()) return absl::UnavailableError("the peer ended the call");
  return {static_cast<absl::StatusCode>(status_.error_code()), status_.error_message()};
}

void Rpc::Write(std::string_view message) {
  const grpc::Slice slice(message.data(), message.size());
  stream_->Write(grpc::ByteBuffer(&slice, 1), Begin(write_));
}

void Rpc::Cancel() {
  closed_ = true;
  context_.TryCancel();
}

}  // namespace bulkhead::raft
