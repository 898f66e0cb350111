#pragma once

#include <google/protobuf/message_lite.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "daemons/frontend/backend/member_state.h"
#include "daemons/frontend/backend/requests.h"
#include "daemons/frontend/caller/credentials.h"
#include "shared/net/call.h"

namespace bulkhead::frontend {

// A call that this front end makes to its own methods. Lock and Election are recipes over KV, Watch
// and Lease, and this way they pass the same checks as any client. Destroying it cancels it.
class LocalCall final : public net::Call {
 public:
  // Gets each response, or the error that ends the call. It is called from a later turn, and may
  // destroy the call.
  using Receiver = std::function<void(const absl::Status& status, std::string_view response)>;

  LocalCall(EventLoop& loop, const MemberState& member, const net::MethodTable& methods,
            Credentials credentials, std::string_view path,
            const google::protobuf::MessageLite& request, Receiver receiver,
            net::Account* account = nullptr, InDoubtHandler on_in_doubt = nullptr);

  // Null for a client's call.
  static const LocalCall* From(const net::Call& call) {
    return dynamic_cast<const LocalCall*>(&call);
  }
  // Called if the method's proposal ends in doubt. May be null.
  const InDoubtHandler* in_doubt_handler() const { return on_in_doubt_ ? &on_in_doubt_ : nullptr; }
  // The next response, or as much of it as has come, if the receiver has yet to get it.
  std::string_view undelivered() const {
    return responses_.empty() ? partial_ : responses_.front();
  }

  // Whether the call ended while this member was diverged, which is then the reason for any error.
  bool ended_while_diverged() const { return ended_while_diverged_; }

  // While `held`, no response is delivered, and flow control stops the method from producing more.
  void Hold(bool held);

 private:
  std::optional<std::string_view> Metadata(std::string_view key) const override {
    if (key == "token" && credentials_.token) return *credentials_.token;
    return std::nullopt;
  }
  std::string_view CommonName() const override { return credentials_.common_name; }
  net::Account* account() const override { return account_; }
  TimePoint deadline() const override { return TimePoint::max(); }
  void Write(std::initializer_list<std::string_view> parts) override;
  void BeginMessage(size_t size) override { partial_size_ = size; }
  void WritePart(std::string_view bytes) override;
  bool HasRoom() override { return responses_.empty(); }
  void Finish(const absl::Status& status) override;
  void PauseReading(bool /*paused*/) override {}  // The one request has been read already.

  void DeliverNext();

  const MemberState& member_;
  const Credentials credentials_;
  net::Account* const account_;
  Receiver receiver_;
  const InDoubtHandler on_in_doubt_;
  Timer timer_;
  std::deque<std::string> responses_;
  std::string partial_;
  size_t partial_size_ = 0;
  std::optional<absl::Status> outcome_;
  bool ended_while_diverged_ = false;
  bool held_ = false;
  std::unique_ptr<net::CallHandler> handler_;
};

}  // namespace bulkhead::frontend
