#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/generic/generic_stub.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/time.h"
#include "shared/dial/credentials.h"

namespace bulkhead::raft {

// One call to a peer on a connection of its own, which writes messages and expects one in return.
// A new connection for each attempt keeps gRPC's own back-off out of the way.
//
// It moves only when the owner of the queue passes its events to Complete, and may be destroyed
// only once it has ended.
class Rpc {
 public:
  struct Keepalive {
    Duration interval;  // Between pings.
    Duration timeout;   // The connection is dropped if a ping or a write goes unacknowledged.
  };

  // Opens the call and sends `first`. An https or unixs URL fails without `credentials`.
  static absl::StatusOr<std::unique_ptr<Rpc>> Start(
      grpc::CompletionQueue& queue, const std::optional<dial::Credentials>& credentials,
      const std::string& url, const char* method, std::string_view first, Keepalive keepalive);
  static void Complete(void* tag, bool ok);

  // The peer's first message.
  const std::optional<std::string>& answer() const { return answer_; }
  bool open() const { return !closed_; }
  bool writing() const { return write_.pending; }
  bool ended() const;
  // The certificates that the peer showed, in PEM, once it has answered. Empty without TLS.
  std::string PeerChain() const;
  // Why it ended.
  absl::Status status() const;

  // Requires open() and !writing().
  void Write(std::string_view message);
  void Cancel();

 private:
  struct Operation {
    Rpc* rpc = nullptr;
    bool pending = false;
  };

  Rpc() = default;
  void* Begin(Operation& operation);
  void OnComplete(const Operation& operation, bool ok);

  std::shared_ptr<grpc::Channel> channel_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  Operation write_{this};
  Operation read_{this};
  Operation finish_{this};
  grpc::ByteBuffer read_buffer_;
  grpc::Status status_;
  std::optional<std::string> answer_;
  bool closed_ = false;
};

}  // namespace bulkhead::raft
