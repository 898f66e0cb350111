#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "shared/base/fd.h"
#include "shared/net/byte_queue.h"
#include "shared/net/server_options.h"

namespace bulkhead::tls {
class Stream;
}

namespace bulkhead::net {

// The bytes of one accepted, non-blocking connection, in the clear or under TLS. Nothing else reads
// or writes the socket. Each read or write is one system call.
class Transport {
 public:
  struct ReadResult {
    std::string_view bytes;  // Empty when there are none yet.
    bool ended = false;      // The client will send no more than `bytes`.
    bool failed = false;
  };

  // `on_checked` is called when checking() becomes false. See tls::Stream.
  Transport(Fd socket, const Services& services, Account& account,
            std::function<void()> on_checked);
  ~Transport();

  int fd() const { return socket_.get(); }
  bool is_tls() const { return tls_ != nullptr; }
  // The common name of the client's verified certificate, or empty.
  std::string_view common_name() const;
  // TLS is still checking the client's address, so its input must not be acted on yet.
  bool checking() const;
  // TLS has refused the client. Only the alert that says so may still be waiting.
  bool refused() const;
  // Whether output is waiting for Flush.
  bool blocked() const { return !unsent_.empty(); }

  // The buffer must be well over 32 KiB. A TLS handshake leaves its answers waiting.
  ReadResult Read(std::span<char> buffer);
  // Each returns false if the connection is broken. What the socket does not take waits.
  bool Write(std::string_view bytes);
  bool Flush();
  // Keeps the kernel from acknowledging the next bytes at once, as it would if we send none back.
  void DelayAcknowledgement() const;
  // Tells the client that nothing follows what was written.
  void EndWriting();

 private:
  ReadResult Receive(std::span<char> buffer, int flags) const;
  ReadResult ReadTls(std::span<char> buffer);
  std::optional<size_t> Send(std::string_view bytes) const;

  Fd socket_;
  // On a port with TLS, set until the first byte shows whether the client speaks TLS.
  tls::ServerContext* undecided_;
  bool plain_too_;
  std::function<void()> on_checked_;
  std::unique_ptr<tls::Stream> tls_;
  ByteQueue unsent_;
};

}  // namespace bulkhead::net
