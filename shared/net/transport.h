#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "shared/base/fd.h"

namespace bulkhead::net {

// The bytes of one accepted, non-blocking connection. Nothing else reads or writes the socket.
class Transport {
 public:
  struct ReadResult {
    std::string_view bytes;  // Empty when there are none yet.
    bool ended = false;      // The client will send no more.
    bool failed = false;
  };

  explicit Transport(Fd socket);

  int fd() const { return socket_.get(); }

  ReadResult Read(std::span<char> buffer);
  // How many of the bytes were taken, or nothing if the connection is broken.
  std::optional<size_t> Write(std::string_view bytes);
  // Tells the client that nothing follows what was written.
  void EndWriting();

 private:
  Fd socket_;
};

}  // namespace bulkhead::net
