#include "shared/base/fd.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>

namespace bulkhead {

void Fd::Reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

absl::Status ErrnoError(const std::string& action) { return absl::ErrnoToStatus(errno, action); }

absl::Status WriteWhole(int fd, std::string_view bytes, const std::string& name) {
  while (!bytes.empty()) {
    if (const ssize_t count = write(fd, bytes.data(), bytes.size()); count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd wait{fd, POLLOUT, 0};
      poll(&wait, 1, -1);
    } else if (errno != EINTR) {
      return ErrnoError(name.empty() ? "cannot write" : "cannot write " + name);
    }
  }
  return absl::OkStatus();
}

}  // namespace bulkhead
