#include "shared/control/socket.h"

#include <absl/strings/str_cat.h>

#include <zmq.hpp>

namespace bulkhead::control {
namespace {

constexpr int kQueueMessagesMax = 4096;
constexpr int kLingerMillis = 200;

zmq::socket_type ZmqType(Sockets::Type type) {
  switch (type) {
    case Sockets::Type::kRouter:
      return zmq::socket_type::router;
    case Sockets::Type::kDealer:
      return zmq::socket_type::dealer;
    case Sockets::Type::kPull:
      return zmq::socket_type::pull;
    case Sockets::Type::kPush:
      break;
  }
  return zmq::socket_type::push;
}

}  // namespace

Sockets::Sockets(int runtime_dir_fd)
    : runtime_dir_fd_(runtime_dir_fd), context_(std::make_unique<zmq::context_t>()) {}

Sockets::~Sockets() { Close(); }

absl::StatusOr<Sockets::Id> Sockets::Open(Type type, const char* name,
                                          const std::string& identity) {
  const std::lock_guard lock(mutex_);
  const std::string address = absl::StrCat("ipc:///proc/self/fd/", runtime_dir_fd_, "/", name);
  try {
    zmq::socket_t socket(*context_, ZmqType(type));
    socket.set(zmq::sockopt::sndhwm, kQueueMessagesMax);
    socket.set(zmq::sockopt::rcvhwm, kQueueMessagesMax);
    socket.set(zmq::sockopt::maxmsgsize,
               static_cast<int64_t>(type == Type::kDealer ? kOrderBytesMax : kReportBytesMax));
    if (type == Type::kRouter) socket.set(zmq::sockopt::router_mandatory, true);
    socket.set(zmq::sockopt::linger, kLingerMillis);
    if (!identity.empty()) socket.set(zmq::sockopt::routing_id, identity);
    if (type == Type::kRouter || type == Type::kPull) {
      socket.bind(address);
    } else {
      socket.connect(address);
    }
    sockets_.push_back(std::move(socket));
    send_bytes_max_.push_back(type == Type::kRouter ? kOrderBytesMax : kReportBytesMax);
  } catch (const zmq::error_t& error) {
    return absl::UnavailableError(
        absl::StrCat("cannot open the ", name, " socket: ", error.what()));
  }
  return sockets_.size() - 1;
}

int Sockets::ReadinessFd(Id socket) {
  const std::lock_guard lock(mutex_);
  return sockets_.at(socket).get(zmq::sockopt::fd);
}

bool Sockets::Send(Id socket, std::initializer_list<std::string_view> parts) {
  const std::lock_guard lock(mutex_);
  if (socket >= sockets_.size()) return false;
  for (const std::string_view part : parts) {
    if (part.size() > send_bytes_max_[socket]) return false;
  }
  size_t left = parts.size();
  for (const std::string_view part : parts) {
    const int flags = ZMQ_DONTWAIT | (--left > 0 ? ZMQ_SNDMORE : 0);
    if (zmq_send(sockets_[socket].handle(), part.data(), part.size(), flags) < 0) return false;
  }
  return true;
}

std::vector<Sockets::Part> Sockets::Receive(Id socket) {
  const std::lock_guard lock(mutex_);
  std::vector<Part> parts;
  for (bool more = socket < sockets_.size(); more;) {
    zmq::message_t part;
    if (!sockets_[socket].recv(part, zmq::recv_flags::dontwait)) break;
    more = part.more();
    const auto kept = std::make_shared<zmq::message_t>(std::move(part));
    parts.push_back({{kept->data<char>(), kept->size()}, kept});
  }
  return parts;
}

void Sockets::Close() {
  const std::lock_guard lock(mutex_);
  sockets_.clear();
  context_.reset();
}

}  // namespace bulkhead::control
