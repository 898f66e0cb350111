#include "shared/base/fd.h"

#include <unistd.h>

#include <cerrno>

namespace bulkhead {

void Fd::Reset(int fd) {
  if (fd_ >= 0) close(fd_);
  fd_ = fd;
}

absl::Status ErrnoError(const std::string& action) { return absl::ErrnoToStatus(errno, action); }

}  // namespace bulkhead
