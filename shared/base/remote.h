#pragma once

#include <string>

namespace bulkhead {

// The other end of a connected socket.
struct Remote {
  // "10.0.0.1:4711", "[::1]:4711", "unix socket", or "gone" if the connection was reset.
  std::string Text() const;

  bool local = false;
  std::string host;
  std::string port;
};

Remote RemoteOf(int socket);

}  // namespace bulkhead
