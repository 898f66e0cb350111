#include "shared/control/link.h"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <string>

#include "shared/base/backtrace.h"

namespace bulkhead::control {
namespace {

constexpr size_t kMessageBytesMax = 16 << 10;

struct alignas(cmsghdr) FdBuffer {
  std::array<char, CMSG_SPACE(sizeof(int) * kLinkFdsMax)> bytes{};
};

}  // namespace

absl::Status SendOnLink(int link, const Message& message, const std::vector<int>& fds) {
  std::string bytes = Encode(message);
  if (bytes.size() > kMessageBytesMax || fds.size() > kLinkFdsMax) {
    return absl::InvalidArgumentError("too much to pass to a daemon at once");
  }
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  FdBuffer buffer;
  if (!fds.empty()) {
    const size_t size = fds.size() * sizeof(int);
    header.msg_control = buffer.bytes.data();
    header.msg_controllen = CMSG_SPACE(size);
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    *rights = {.cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), fds.data(), size);
  }
  if (sendmsg(link, &header, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
    return ErrnoError("cannot send on the link");
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Delivery>> ReceiveFromLink(int link) {
  std::string bytes(kMessageBytesMax, '\0');
  iovec data{bytes.data(), bytes.size()};
  FdBuffer buffer;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = buffer.bytes.data(),
                .msg_controllen = buffer.bytes.size()};
  ssize_t size = recvmsg(link, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // If the other process exited with messages unread, the first read fails with ECONNRESET. What it
  // had sent can still be read.
  if (size < 0 && errno == ECONNRESET)
    size = recvmsg(link, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  if (size < 0) return ErrnoError("cannot read the link");
  if (size == 0) return absl::UnavailableError("the link is closed");

  Delivery delivery;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header)) {
    std::vector<int> fds((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(fds.data(), CMSG_DATA(rights), fds.size() * sizeof(int));
    for (const int fd : fds) delivery.fds.emplace_back(fd);
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0)
    return absl::ResourceExhaustedError("out of file descriptors");
  bytes.resize(size);
  std::optional<Message> message = Decode<Message>(bytes);
  if (!message || message->version != kProtocolVersion) {
    return absl::FailedPreconditionError(
        "the supervisor and this daemon speak different protocols");
  }
  delivery.message = *std::move(message);
  return delivery;
}

void ReportCrashesOnLink() {
  // Encoded now, with spaces for the signal handler to overwrite.
  const std::string blank(kBacktraceBytesMax, ' ');
  static auto* const bytes =
      new std::string(Encode(Message{.kind = Kind::kLastWords, .backtrace = blank}));
  static const size_t offset = bytes->find(blank);
  OnCrash([](std::string_view backtrace) {
    backtrace.copy(bytes->data() + offset, kBacktraceBytesMax);
    send(kLinkFd, bytes->data(), bytes->size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  });
}

}  // namespace bulkhead::control
