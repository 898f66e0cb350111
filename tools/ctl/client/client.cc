#include "tools/ctl/client/client.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <utility>

#include "proto/etcd/auth.pb.h"
#include "shared/api/auth_errors.h"
#include "shared/api/errors.h"
#include "shared/base/utf8.h"
#include "tools/ctl/client/connection.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/exit.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using std::chrono::milliseconds;

constexpr Duration kHeadStart = milliseconds(500);
constexpr Duration kConnectSlice = milliseconds(10);
// The pause after every endpoint has failed once.
constexpr Duration kRetryPause = milliseconds(100);
// Hashing a password is slow on purpose.
constexpr Duration kSignInTimeout = std::chrono::seconds(30);
constexpr int kSignInsMax = 3;
constexpr int64_t kDefaultRequestBytesMax = int64_t{2} << 20;

bool Is(const absl::Status& status, const errors::Error& error) {
  return status.message() == error.text;
}

// A member gives these errors before it proposes anything, so the request is safe to send again.
bool WasRefusedByMember(const absl::Status& status) {
  return Is(status, errors::kNoLeader) || Is(status, errors::kNotForLearner);
}

bool LeavesFateUnknown(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status) ||
         absl::IsInternal(status) ||
         (absl::IsUnavailable(status) && !Is(status, errors::kUnhealthy));
}

absl::Status Cancelled() { return absl::CancelledError("context canceled"); }

void Explain(const CallOptions& options, const std::string& cause) {
  if (options.cause != nullptr) {
    *options.cause = cause;
  } else {
    Warn(cause);
  }
}

}  // namespace

absl::Status InEtcdctlWords(const absl::Status& status) {
  static constexpr std::array<const char*, 17> kCodes = {
      "OK",       "Canceled",       "Unknown",          "InvalidArgument",   "DeadlineExceeded",
      "NotFound", "AlreadyExists",  "PermissionDenied", "ResourceExhausted", "FailedPrecondition",
      "Aborted",  "OutOfRange",     "Unimplemented",    "Internal",          "Unavailable",
      "DataLoss", "Unauthenticated"};
  if (status.ok() || absl::StartsWith(status.message(), "etcdserver: ")) return status;
  if (absl::IsDeadlineExceeded(status) && !absl::StartsWith(status.message(), "bulkhead: "))
    return errors::kDeadlineExceeded;
  return {status.code(),
          absl::StrCat("rpc error: code = ", kCodes.at(static_cast<size_t>(status.code())),
                       " desc = ", status.message())};
}

absl::Status NeedingBulkhead(const absl::Status& status) {
  if (!absl::IsUnimplemented(status)) return status;
  return absl::UnimplementedError(
      "the endpoint lacks this call: it is etcd, a proxy, or an earlier release of Bulkhead");
}

absl::StatusOr<std::unique_ptr<Client>> Client::Open(const ConnectionFlags& flags) {
  ASSIGN_OR_RETURN(target, Target::Resolve(flags));
  return Open(target);
}

absl::StatusOr<std::unique_ptr<Client>> Client::Open(const Target& given, SignInWhen when) {
  Target target = given;
  std::unique_ptr<Client> client(new Client(target));
  for (const std::string& endpoint : target.flags.endpoints) {
    ASSIGN_OR_RETURN(url, target.UrlOf(endpoint));
    if (url.is_secure()) RETURN_IF_ERROR(target.LoadCredentials());
    client->channels_.push_back(ChannelTo(url, target));
  }
  client->head_start_end_ = Clock::now() + std::min(kHeadStart, target.flags.CommandTimeout() / 4);
  client->token_ = target.flags.auth_jwt_token;
  client->owes_sign_in_ = !target.flags.user.empty();
  if (target.flags.user.empty() || when == SignInWhen::kFirstUsed) return client;
  if (const absl::Status status = client->Connect(); !status.ok()) {
    Warn(std::string(status.message()));
    return OrExit(kExitBadConnection, errors::kDeadlineExceeded);
  }
  RETURN_IF_ERROR(OrExit(kExitBadConnection, client->SignIn()));
  return client;
}

std::optional<size_t> Client::PickEndpoint(Duration wait) {
  const TimePoint deadline = Clock::now() + wait;
  const size_t count = channels_.size();
  for (Duration slice{};; slice = count == 1 ? deadline - Clock::now() : kConnectSlice) {
    const size_t first = preferred_;
    for (size_t i = 0; i < count; ++i) {
      const size_t endpoint = (first + i) % count;
      const dial::Channel::State state = channels_[endpoint].AwaitChange(Clock::now() + slice);
      if (state == dial::Channel::State::kReady) {
        preferred_ = endpoint;
        return endpoint;
      }
      if (state == dial::Channel::State::kConnecting && Clock::now() < head_start_end_) break;
    }
    if (Clock::now() >= deadline) return std::nullopt;
  }
}

std::string Client::WhyNotConnected() const {
  std::vector<std::string> causes;
  causes.reserve(channels_.size());
  for (size_t i = 0; i < channels_.size(); ++i) {
    causes.push_back(absl::StrCat("cannot connect to ", target_.flags.endpoints[i], ": ",
                                  ConnectionFailure(channels_[i])));
  }
  return absl::StrJoin(causes, "; ");
}

absl::Status Client::Connect() {
  const Duration limit = target_.flags.dial_timeout;
  if (limit <= Duration::zero() || PickEndpoint(limit)) return absl::OkStatus();
  return absl::UnavailableError(WhyNotConnected());
}

std::string Client::token() const {
  const std::lock_guard lock(token_mutex_);
  return token_;
}

bool Client::NeedsSignIn(absl::string_view error) const {
  // kUserEmpty is the answer to a call without a token, if authentication was enabled meanwhile.
  return !target_.flags.user.empty() && (absl::EndsWith(error, errors::kInvalidAuthToken.text) ||
                                         absl::EndsWith(error, errors::kAuthOldRevision.text) ||
                                         absl::EndsWith(error, errors::kUserEmpty.text));
}

absl::Status Client::SignIn(const CallOptions& options) {
  if (!IsUtf8(target_.flags.user) || !IsUtf8(target_.flags.password))
    return absl::InvalidArgumentError("a user's name and password must be UTF-8");
  pb::AuthenticateRequest request;
  request.set_name(target_.flags.user);
  request.set_password(target_.flags.password);
  const Duration given = target_.flags.command_timeout;
  pb::AuthenticateResponse response;
  absl::Status status =
      Call(rpc::kAuthenticate, request, response,
           {.timeout = options.timeout.value_or(given > Duration::zero() ? given : kSignInTimeout),
            .cancelled = options.cancelled,
            .cause = options.cause});
  if (!status.ok() && !Is(status, errors::kAuthNotEnabled)) return status;
  const std::lock_guard lock(token_mutex_);
  token_ = response.token();
  owes_sign_in_ = false;
  return absl::OkStatus();
}

std::unique_ptr<BlockingStream> Client::Start(const Method& method, Duration wait) {
  const std::optional<size_t> endpoint = PickEndpoint(wait);
  if (!endpoint) return nullptr;
  return std::make_unique<BlockingStream>(
      channels_[*endpoint], method.path,
      dial::CallOptions{.token = dial::TokenIfAny(token()),
                        .requires_leader = method.needs_leader});
}

TimePoint Client::DeadlineFor(const Method& method, const CallOptions& options) const {
  if (!options.timeout && method.has_no_timeout &&
      target_.flags.command_timeout == Duration::zero())
    return TimePoint::max();
  return Clock::now() + options.timeout.value_or(target_.flags.CommandTimeout());
}

absl::Status Client::Attempt(size_t endpoint, const Method& method, const MessageLite& request,
                             MessageLite& response, TimePoint deadline, const CallOptions& options,
                             bool& has_delivered) {
  const std::string own_token = method.path == rpc::kAuthenticate.path ? "" : token();
  // With no other endpoint to try, let the member hold the call until it has a leader.
  BlockingStream stream(channels_[endpoint], method.path,
                        {.token = dial::TokenIfAny(own_token),
                         .requires_leader = method.needs_leader && channels_.size() > 1,
                         .deadline = deadline});
  stream.Send(request, /*is_last=*/true);
  bool is_answered = false;
  while (true) {
    if (options.cancelled && options.cancelled()) return Cancelled();
    const BlockingStream::Event event = stream.Read(response, kWakeInterval);
    if (event == BlockingStream::Event::kEnded) break;
    if (event == BlockingStream::Event::kNothingYet) continue;
    is_answered = true;
    if (!options.on_message) continue;
    has_delivered = true;
    RETURN_IF_ERROR(options.on_message());
  }
  const absl::Status status = InEtcdctlWords(stream.status());
  if (target_.flags.debug) {
    std::cerr << absl::StrCat(method.path, " at ", target_.flags.endpoints[endpoint], ": ",
                              status.ok() ? "OK" : status.message(), "\n");
  }
  return status.ok() && !is_answered ? absl::InternalError("the server sent no answer") : status;
}

absl::Status Client::Call(const Method& method, const MessageLite& request, MessageLite& response,
                          const CallOptions& options) {
  const ConnectionFlags& flags = target_.flags;
  const int64_t bytes_max =
      flags.max_request_bytes > 0 ? flags.max_request_bytes : kDefaultRequestBytesMax;
  if (std::cmp_greater(request.ByteSizeLong(), bytes_max)) {
    return InEtcdctlWords(absl::ResourceExhaustedError(
        absl::StrCat("trying to send message larger than max (", request.ByteSizeLong(), " vs. ",
                     bytes_max, ")")));
  }
  if (owes_sign_in_ && method.path != rpc::kAuthenticate.path) RETURN_IF_ERROR(SignIn(options));
  const TimePoint deadline = DeadlineFor(method, options);
  // A call with no deadline prints one warning of why it is still waiting.
  TimePoint warn_at =
      deadline == TimePoint::max() ? Clock::now() + flags.CommandTimeout() : TimePoint::max();
  std::string last_failure;
  size_t failures = 0;
  size_t learners = 0;
  int sign_ins = 0;
  const auto cause = [&] { return last_failure.empty() ? WhyNotConnected() : last_failure; };
  for (TimePoint now = Clock::now(); now < deadline; now = Clock::now()) {
    if (options.cancelled && options.cancelled()) return Cancelled();
    if (now >= warn_at) {
      Explain(options, "still trying: " + cause());
      warn_at = TimePoint::max();
    }
    const std::optional<size_t> endpoint =
        PickEndpoint(std::min<Duration>(deadline - now, kWakeInterval));
    if (!endpoint) continue;
    bool has_delivered = false;
    absl::Status status =
        Attempt(*endpoint, method, request, response, deadline, options, has_delivered);
    if (status.ok() || has_delivered) return status;
    if (NeedsSignIn(status.message()) && method.path != rpc::kAuthenticate.path &&
        ++sign_ins <= kSignInsMax) {
      RETURN_IF_ERROR(SignIn(options));
      continue;
    }
    if (absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status) ||
        WasRefusedByMember(status))
      preferred_ = *endpoint + 1;
    if (Is(status, errors::kNotForLearner) && ++learners >= channels_.size()) return status;
    if (!WasRefusedByMember(status) && !(method.is_repeatable && absl::IsUnavailable(status))) {
      if (!method.is_repeatable && method.needs_leader && LeavesFateUnknown(status))
        Explain(options, "the request may or may not have taken effect, and was not sent again");
      return status;
    }
    last_failure = absl::StrCat(flags.endpoints[*endpoint], ": ", status.message());
    if (++failures % channels_.size() == 0)
      SleepUntil(std::min(deadline, Clock::now() + kRetryPause), options.cancelled);
  }
  Explain(options, cause());
  return errors::kDeadlineExceeded;
}

}  // namespace bulkhead::ctl
