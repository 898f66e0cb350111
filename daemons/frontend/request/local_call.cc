#include "daemons/frontend/request/local_call.h"

#include "shared/base/check.h"

namespace bulkhead::frontend {

LocalCall::LocalCall(EventLoop& loop, const MemberState& member, const net::MethodTable& methods,
                     Credentials credentials, std::string_view path,
                     const google::protobuf::MessageLite& request, Receiver receiver,
                     net::Account* account, InDoubtHandler on_in_doubt)
    : member_(member),
      credentials_(std::move(credentials)),
      account_(account),
      receiver_(std::move(receiver)),
      on_in_doubt_(std::move(on_in_doubt)),
      timer_(loop, [this] { DeliverNext(); }) {
  const auto method = methods.find(path);
  CHECK(method != methods.end());
  handler_ = method->second.start(*this);
  if (handler_ && !outcome_) handler_->OnMessage(request.SerializeAsString());
}

void LocalCall::Hold(bool held) {
  held_ = held;
  if (!held) timer_.StartAfter({});
}

void LocalCall::Write(std::initializer_list<std::string_view> parts) {
  if (outcome_) return;
  std::string& response = responses_.emplace_back();
  for (const std::string_view part : parts) response.append(part);
  timer_.StartAfter({});
}

void LocalCall::WritePart(std::string_view bytes) {
  partial_.append(bytes);
  if (partial_.size() >= partial_size_) Write({std::exchange(partial_, {})});
}

void LocalCall::Finish(const absl::Status& status) {
  if (outcome_) return;
  outcome_ = status;
  ended_while_diverged_ = member_.diverged();
  timer_.StartAfter({});
}

void LocalCall::DeliverNext() {
  if (held_) return;
  const Receiver receiver = receiver_;  // A copy, because it may destroy this call.
  if (!responses_.empty()) {
    const std::string response = std::move(responses_.front());
    responses_.pop_front();
    timer_.StartAfter({});
    receiver(absl::OkStatus(), response);
  } else if (!outcome_) {
    handler_->OnRoom();
  } else if (!outcome_->ok()) {
    held_ = true;
    receiver(absl::Status(*outcome_), {});
  }
}

}  // namespace bulkhead::frontend
