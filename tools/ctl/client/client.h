#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/status.h"
#include "shared/dial/blocking.h"
#include "tools/ctl/client/methods.h"
#include "tools/ctl/client/target.h"

// Declares `name` as the value of a StatusOr, or returns its error.
#define ASSIGN_OR_RETURN(name, expression) \
  auto name##_or = (expression);           \
  RETURN_IF_ERROR(name##_or.status());     \
  auto& name = *name##_or

namespace bulkhead::ctl {

using dial::BlockingStream;
using dial::MessageLite;

struct CallOptions {
  // Overrides --command-timeout and Method::has_no_timeout.
  std::optional<Duration> timeout{};
  // Polled during the call. Once it returns true, the call fails with CANCELLED.
  std::function<bool()> cancelled{};
  // Takes each message of a streamed answer. After the first, the call is not repeated.
  std::function<absl::Status()> on_message{};
  // If set, receives the detailed cause of a failure, which is otherwise printed as a warning.
  std::string* cause = nullptr;
};

// Calls a cluster through whichever of its endpoints works. Thread-safe.
//
// A request moves to the next endpoint if it was never sent, if it was refused before it could take
// effect, or if it is repeatable. A write that may have taken effect is never sent again. An
// error's message is the one that etcdctl prints.
class Client {
 public:
  enum class SignInWhen : uint8_t { kOpened, kFirstUsed };

  // It waits for a connection only in order to sign in, if the target has a user.
  static absl::StatusOr<std::unique_ptr<Client>> Open(const Target& target,
                                                      SignInWhen when = SignInWhen::kOpened);
  static absl::StatusOr<std::unique_ptr<Client>> Open(const ConnectionFlags& flags);

  const Target& target() const { return target_; }

  absl::Status Call(const Method& method, const MessageLite& request, MessageLite& response,
                    const CallOptions& options = {});
  template <typename Response>
  absl::StatusOr<Response> Ask(const Method& method, const MessageLite& request,
                               const CallOptions& options = {}) {
    Response response;
    RETURN_IF_ERROR(Call(method, request, response, options));
    return response;
  }

  // Waits up to --dial-timeout for any endpoint. The error says what is wrong with each.
  absl::Status Connect();

  // Opens a stream, which the caller must reopen if it fails. Null if no endpoint was ready within
  // `wait`.
  std::unique_ptr<BlockingStream> Start(const Method& method, Duration wait);
  // Prefers the next endpoint from now on.
  void PreferNextEndpoint() { ++preferred_; }
  // Whether the error, or a watch's reason for ending, may be cured by signing in again.
  bool NeedsSignIn(absl::string_view error) const;
  absl::Status SignIn(const CallOptions& options = {});

 private:
  explicit Client(Target target) : target_(std::move(target)) {}

  std::optional<size_t> PickEndpoint(Duration wait);
  absl::Status Attempt(size_t endpoint, const Method& method, const MessageLite& request,
                       MessageLite& response, TimePoint deadline, const CallOptions& options,
                       bool& has_delivered);
  TimePoint DeadlineFor(const Method& method, const CallOptions& options) const;
  std::string WhyNotConnected() const;
  std::string token() const;

  const Target target_;
  std::vector<dial::Channel> channels_;
  // Until then only the first endpoint is dialled, unless it fails.
  TimePoint head_start_end_;
  std::atomic<size_t> preferred_ = 0;
  std::atomic<bool> owes_sign_in_ = false;
  mutable std::mutex token_mutex_;
  std::string token_;
};

// Connects, and makes one call.
template <typename Response>
absl::StatusOr<Response> AskOnce(const auto& flags_or_target, const Method& method,
                                 const MessageLite& request, const CallOptions& options = {}) {
  ASSIGN_OR_RETURN(client, Client::Open(flags_or_target));
  return client->template Ask<Response>(method, request, options);
}

// For a call that only Bulkhead has: says so if the server does not know it.
absl::Status NeedingBulkhead(const absl::Status& status);

// A server's error in etcdctl's words.
absl::Status InEtcdctlWords(const absl::Status& status);

}  // namespace bulkhead::ctl
