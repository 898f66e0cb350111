#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>
#include <utility>

namespace bulkhead {

// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int fd) : fd_(fd) {}
  Fd(Fd&& other) noexcept : fd_(other.Release()) {}
  Fd& operator=(Fd&& other) noexcept {
    Reset(other.Release());
    return *this;
  }
  ~Fd() { Reset(); }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }
  int Release() { return std::exchange(fd_, -1); }
  void Reset(int fd = -1);

 private:
  int fd_ = -1;
};

// "<action>: <the text of errno>".
absl::Status ErrnoError(const std::string& action);

// Waits, even if the descriptor is non-blocking. The error calls the file `name`, if it has one.
absl::Status WriteWhole(int fd, std::string_view bytes, const std::string& name = "");

}  // namespace bulkhead
