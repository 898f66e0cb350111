#include "tests/fuzz/conversation.h"

#include <sys/socket.h>

#include <array>
#include <set>

#include "shared/base/check.h"

namespace bulkhead::fuzz {
namespace {

std::set<CheckedHandler*>& LiveHandlers() {
  static std::set<CheckedHandler*> handlers;
  return handlers;
}

}  // namespace

Conversation::Conversation(EventLoop& loop, const net::ServerOptions& options,
                           net::Services services)
    : loop_(loop), server_(loop, options) {
  Fd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  auto* address = reinterpret_cast<sockaddr*>(&address_);
  // Given no name, the kernel chooses a free one.
  CHECK(bind(listener.get(), address, sizeof address_.sun_family) == 0);
  CHECK(getsockname(listener.get(), address, &address_size_) == 0);
  CHECK(listen(listener.get(), 1) == 0);
  server_.Serve(std::move(listener), services);
}

void Conversation::Connect() {
  client_ = Fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  CHECK(connect(client_.get(), reinterpret_cast<sockaddr*>(&address_), address_size_) == 0);
  Turn();
}

void Conversation::Send(std::string_view bytes) {
  do {
    const ssize_t sent = send(client_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    bytes.remove_prefix(sent < 0 ? bytes.size() : sent);
    Listen();
  } while (!bytes.empty());
}

void Conversation::HalfClose() {
  shutdown(client_.get(), SHUT_WR);
  Listen();
}

std::string Conversation::Close() {
  constexpr int kTurnsMax = 1000;
  client_ = Fd();
  Turn();
  for (int turns = 0;
       CheckedHandler::LiveCount() + server_.ledger().bytes + server_.ledger().streams > 0;
       ++turns) {
    CHECK(turns < kTurnsMax);
    Turn();
  }
  return std::exchange(received_, {});
}

void Conversation::Turn() {
  loop_.Defer([this] { loop_.Stop(); });
  loop_.Run();
}

void Conversation::Listen() {
  static std::array<char, 256 << 10> buffer;
  for (int quiet_turns = 0; quiet_turns < 2;) {
    Turn();
    const ssize_t count = recv(client_.get(), buffer.data(), buffer.size(), 0);
    if (count > 0) received_.append(buffer.data(), count);
    quiet_turns = count > 0 ? 0 : quiet_turns + 1;
  }
}

CheckedHandler::CheckedHandler(net::Call& call, bool request_stream, size_t message_bytes_max)
    : call_(call), request_stream_(request_stream), message_bytes_max_(message_bytes_max) {
  LiveHandlers().insert(this);
  if (const auto token = call_.Metadata("token")) CHECK(std::string(*token).size() <= 64 << 10);
}

CheckedHandler::~CheckedHandler() { LiveHandlers().erase(this); }

void CheckedHandler::OnMessage(std::string_view message) {
  CHECK(!paused_ && !finished_ && message.size() <= message_bytes_max_);
  CHECK(++messages_ == 1 || request_stream_);
  const std::string answer = Answer(message);
  const char order = message.empty() ? '\0' : message.back();
  if (order == 'f') {
    finished_ = true;
    return call_.Finish(absl::NotFoundError(std::string(message)));
  }
  if (order == 'b') {
    call_.BeginMessage(answer.size());
    call_.WritePart(answer.substr(0, answer.size() / 2));
    call_.WritePart(answer.substr(answer.size() / 2));
  } else {
    call_.Write({answer});
  }
  paused_ = order == 'p';
  call_.PauseReading(paused_);
}

void CheckedHandler::OnHalfClose() {
  CHECK(!paused_ && !finished_ && (messages_ == 1 || request_stream_));
  finished_ = true;
  call_.Finish(absl::OkStatus());
}

size_t CheckedHandler::LiveCount() { return LiveHandlers().size(); }

void CheckedHandler::ResumeAll() {
  for (CheckedHandler* handler : LiveHandlers()) {
    handler->paused_ = false;
    handler->call_.PauseReading(false);
  }
}

}  // namespace bulkhead::fuzz
