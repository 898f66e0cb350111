#include "shared/systemd/sockets.h"

#include <absl/strings/numbers.h>
#include <endian.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "shared/base/fd.h"

namespace bulkhead::systemd {
namespace {

// A path that begins with @ is in the abstract namespace.
bool SendDatagram(std::string_view path, std::string_view bytes) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() > sizeof address.sun_path) return false;
  path.copy(address.sun_path, path.size());
  if (path.front() == '@') address.sun_path[0] = '\0';
  const Fd sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return TEMP_FAILURE_RETRY(sendto(sender.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL,
                                   reinterpret_cast<const sockaddr*>(&address),
                                   offsetof(sockaddr_un, sun_path) + path.size())) >= 0;
}

}  // namespace

void Notify(std::string_view assignments) {
  if (const char* path = secure_getenv("NOTIFY_SOCKET")) SendDatagram(path, assignments);
}

Duration WatchdogTimeout() {
  const char* const timeout = secure_getenv("WATCHDOG_USEC");
  const char* const watched = secure_getenv("WATCHDOG_PID");
  if (watched != nullptr && watched != std::to_string(getpid())) return {};
  constexpr int64_t kMicrosMax = Duration::max() / std::chrono::microseconds(1);
  int64_t micros = 0;
  const bool valid = timeout != nullptr && absl::SimpleAtoi(timeout, &micros) && micros > 0;
  return std::chrono::microseconds(valid && micros <= kMicrosMax ? micros : 0);
}

bool SendToJournal(const JournalFields& fields) {
  std::string entry;
  for (const auto& [name, value] : fields) {
    entry += name;
    if (value.find('\n') == std::string::npos) {
      entry += '=';
    } else {
      const uint64_t size = htole64(value.size());
      entry.append("\n").append(reinterpret_cast<const char*>(&size), sizeof size);
    }
    entry.append(value).append("\n");
  }
  return SendDatagram("/run/systemd/journal/socket", entry);
}

}  // namespace bulkhead::systemd
