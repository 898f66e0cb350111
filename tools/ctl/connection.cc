#include "tools/ctl/connection.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <algorithm>

#include "proto/etcd/auth_service.grpc.pb.h"
#include "proto/etcd/maintenance_service.grpc.pb.h"
#include "shared/api/errors.h"
#include "shared/base/status.h"
#include "shared/base/url.h"
#include "shared/dial/credentials.h"
#include "tools/ctl/command.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

// Servers close a connection that pings more often.
constexpr Duration kKeepaliveTimeMin = std::chrono::seconds(10);
constexpr Duration kSignInTimeout = std::chrono::seconds(30);
constexpr Duration kDiagnosisTimeout = std::chrono::milliseconds(200);
constexpr int kReconnectMillis = 100;

int Millis(Duration duration) {
  const int64_t millis = std::chrono::ceil<std::chrono::milliseconds>(duration).count();
  return static_cast<int>(std::clamp<int64_t>(millis, 1, INT32_MAX));
}

// Without a scheme, any TLS flag asks for TLS.
absl::StatusOr<Url> ParseEndpoint(const ConnectionFlags& flags, const std::string& endpoint) {
  if (endpoint.find("://") != std::string::npos || endpoint.starts_with("unix:") ||
      endpoint.starts_with("unixs:")) {
    return Url::Parse(endpoint);
  }
  const bool secure = !flags.cacert.empty() || !flags.cert.empty() || !flags.key.empty() ||
                      flags.insecure_skip_tls_verify || !flags.insecure_transport;
  return Url::Parse((secure ? "https://" : "http://") + endpoint);
}

grpc::ChannelArguments ArgumentsFor(const ConnectionFlags& flags) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kReconnectMillis);
  if (flags.keepalive_time > Duration::zero()) {
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS,
                     Millis(std::max(flags.keepalive_time, kKeepaliveTimeMin)));
    arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Millis(flags.keepalive_timeout));
    arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  }
  return arguments;
}

}  // namespace

void ConnectionFlags::AddTo(Command& root) {
  root.Option("--endpoints", endpoints, "Members' client URLs or addresses, with commas between.")
      .Option("--cacert", cacert, "The authorities that a server's certificate must come from.")
      .Option("--cert", cert, "The certificate to present.")
      .Option("--key", key, "Its private key.")
      .Option("--insecure-skip-tls-verify", insecure_skip_tls_verify,
              "Accept any certificate from a server.")
      .Option("--insecure-transport", insecure_transport,
              "If false, use TLS for an endpoint with no scheme.")
      .Option("--user", user, "NAME or NAME:PASSWORD. A missing password is asked for.")
      .Option("--password", password, "The user's password, if --user holds only a name.")
      .Option("--auth-jwt-token", auth_jwt_token, "A token to present instead of signing in.")
      .Option("--dial-timeout", dial_timeout, "How long to wait for a connection.")
      .Option("--command-timeout", command_timeout,
              "How long a request may take. By default a snapshot has no limit.")
      .Option("--keepalive-time", keepalive_time,
              "How often to ping: 10s at least, or 0 for never.")
      .Option("--keepalive-timeout", keepalive_timeout, "How long to wait for a ping's answer.");
}

std::vector<std::string> Endpoints(const ConnectionFlags& flags) {
  std::vector<std::string> endpoints = absl::StrSplit(flags.endpoints, ',', absl::SkipWhitespace());
  for (std::string& endpoint : endpoints) absl::StripAsciiWhitespace(&endpoint);
  return endpoints;
}

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::StatusOr<Connection> Connection::Open(const ConnectionFlags& flags,
                                            const std::string& endpoint) {
  const absl::StatusOr<Url> url = ParseEndpoint(flags, endpoint);
  RETURN_IF_ERROR(url.status());
  dial::QuietenGrpc();
  const auto credentials = dial::Credentials::Read(
      {flags.cert, flags.key, flags.cacert, flags.insecure_skip_tls_verify});
  RETURN_IF_ERROR(credentials.status());
  Connection connection;
  connection.channel_ =
      grpc::CreateCustomChannel(url->GrpcTarget(), credentials->For(*url), ArgumentsFor(flags));
  if (flags.dial_timeout > Duration::zero() &&
      !connection.channel_->WaitForConnected(std::chrono::system_clock::now() +
                                             flags.dial_timeout)) {
    // Only a call can tell why.
    grpc::ClientContext context;
    connection.Prepare(context, kDiagnosisTimeout);
    pb::StatusResponse response;
    const grpc::Status status =
        pb::Maintenance::NewStub(connection.channel_)->Status(&context, {}, &response);
    if (connection.channel_->GetState(false) != GRPC_CHANNEL_READY) {
      return absl::UnavailableError(
          absl::StrCat("cannot connect to ", endpoint, ": ", status.error_message()));
    }
  }
  RETURN_IF_ERROR(connection.SignIn(flags));
  return connection;
}

absl::Status Connection::SignIn(const ConnectionFlags& flags) {
  token_ = flags.auth_jwt_token;
  if (flags.user.empty() || !token_.empty()) return absl::OkStatus();
  pb::AuthenticateRequest request;
  const size_t colon = flags.password.empty() ? flags.user.find(':') : std::string::npos;
  request.set_name(flags.user.substr(0, colon));
  request.set_password(colon == std::string::npos ? flags.password : flags.user.substr(colon + 1));
  if (colon == std::string::npos && flags.password.empty()) {
    const char* typed = getpass("Password: ");
    if (typed == nullptr) return absl::InvalidArgumentError("--user needs a password");
    request.set_password(typed);
  }
  grpc::ClientContext context;
  Prepare(context, std::max(flags.command_timeout, kSignInTimeout));
  pb::AuthenticateResponse response;
  const absl::Status status =
      FromGrpc(pb::Auth::NewStub(channel_)->Authenticate(&context, request, &response));
  token_ = response.token();
  return status == errors::kAuthNotEnabled.status() ? absl::OkStatus() : status;
}

void Connection::Prepare(grpc::ClientContext& context, Duration timeout) const {
  if (!token_.empty()) context.AddMetadata("token", token_);
  if (timeout > Duration::zero()) context.set_deadline(std::chrono::system_clock::now() + timeout);
}

}  // namespace bulkhead::ctl
