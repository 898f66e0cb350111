#pragma once

#include <google/protobuf/message_lite.h>

#include <functional>
#include <memory>
#include <string>

#include "daemons/frontend/report/slow_calls.h"
#include "daemons/frontend/request/call_context.h"
#include "daemons/frontend/request/methods.h"
#include "daemons/frontend/request/stall_timer.h"
#include "shared/api/request.h"
#include "shared/base/status.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

// Serves a call that has one request message. By default it passes the member's answer to the
// client as it comes, unparsed, at the client's pace. Then() intercepts an answer instead.
class Unary : public AskingHandler {
 public:
  // Gets the client's request or the member's answer. If it returns an error, the call ends.
  using Step = std::function<absl::Status(Unary&, std::string_view bytes)>;

  // `first` gets the request, and must outlive the handler.
  Unary(const CallContext& context, net::Call& call, const Step& first);

  const CallContext& context() const { return context_; }
  net::Call& call() const { return call_; }
  const Request& request() const override { return request_; }

  // Sends a query in the caller's name. Any other route goes without a caller.
  absl::Status Ask(Route route, uint32_t field, std::string_view message);
  absl::Status Ask(Route route, std::string envelope) {
    return request_.Start(route, std::move(envelope));
  }
  // Proposes an entry in the caller's name. Fails if the entry would exceed --max-request-bytes.
  absl::Status Propose(uint32_t field, std::string_view message);
  // See Request::AllowWhileDiverged.
  void AllowWhileDiverged() { request_.AllowWhileDiverged(); }
  // Like Propose, for an RPC that needs an authenticated user although applying its entry checks
  // none.
  absl::Status ProposeAsUser(uint32_t field, std::string_view message) {
    needs_user_ = true;
    return Propose(field, message);
  }
  // If this is a LocalCall, has its InDoubtHandler told should the proposal end in doubt.
  void ReportIfInDoubt();
  // Gives the next answer, which must come whole, to `next` instead of the client.
  void Then(Step next) { next_ = std::move(next); }
  absl::Status Respond(const google::protobuf::MessageLite& response);

  // Whether a write of `cost` bytes may be proposed. If not, call RefuseForSpace.
  bool FitsQuota(uint64_t cost) const;
  // Raises NOSPACE for this member, and then ends the call with that error.
  absl::Status RefuseForSpace();

  void OnMessage(std::string_view message) override { Run(first_, message); }
  void OnRoom() override;

 private:
  absl::Status AskAnonymously(Route route, uint32_t field, std::string_view message);
  void OnFailure(const Reply& reply);
  absl::Status ProposeAsCaller(std::string entry);
  // Runs `next` once the applier has said who the caller is, or that auth is off.
  absl::Status AfterIdentifying(Step next);
  absl::Status RaiseNoSpace();
  void Run(const Step& step, std::string_view bytes);
  void OnReply(const Reply& reply);
  void AwaitRoom();

  const CallContext& context_;
  net::Call& call_;
  const Step& first_;
  Step next_;
  Request request_;
  bool anonymous_ = false;  // The request named no caller, because auth seemed to be off.
  bool needs_user_ = false;
  bool in_message_ = false;
  bool awaits_room_ = false;
  std::unique_ptr<StallTimer> stall_timer_;  // Made only for a client that falls behind.
};

// Serves `path` with `serve(unary, request, the request's bytes)`.
template <typename Message, typename Serve>
void AddUnary(Methods& methods, const std::string& path, Serve serve,
              OnLearner on_learner = OnLearner::kRefuse) {
  // Parsing into the same message each time reuses its buffers.
  Unary::Step first = [serve = std::move(serve), request = std::make_shared<Message>()](
                          Unary& unary, std::string_view bytes) {
    constexpr size_t kReusedBytesMax = 16 << 10;
    absl::Status status = ParseRequest(bytes, *request);
    if (status.ok()) status = serve(unary, *request, bytes);
    if (bytes.size() > kReusedBytesMax) Message().Swap(request.get());
    return status;
  };
  methods.Add(
      path,
      [&context = methods.context(), first = std::move(first)](net::Call& call) {
        return std::make_unique<Unary>(context, call, first);
      },
      on_learner);
}

// Serves `path` by passing the request on unchanged.
template <typename Message>
void AddRelay(Methods& methods, const std::string& path, Route route, uint32_t field,
              OnLearner on_learner = OnLearner::kRefuse) {
  const auto serve = [route, field](Unary& unary, const Message& /*request*/,
                                    std::string_view bytes) {
    return route == Route::kPropose ? unary.Propose(field, bytes) : unary.Ask(route, field, bytes);
  };
  AddUnary<Message>(methods, path, serve, on_learner);
}

}  // namespace bulkhead::frontend
