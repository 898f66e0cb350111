#include "shared/gateway/websocket.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <openssl/sha.h>
#include <wslay/wslay.h>

#include <algorithm>
#include <array>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/gateway/plain_error.h"
#include "shared/net/account.h"

namespace bulkhead::gateway {
namespace {

constexpr size_t kKeyBytes = 16;
constexpr uint16_t kTryAgainLater = 1013;

// RFC 6455, section 4.2.2.
std::string AcceptValue(std::string_view key) {
  const std::string text = std::string(key) + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
  std::array<uint8_t, SHA_DIGEST_LENGTH> digest;
  SHA1(reinterpret_cast<const uint8_t*>(text.data()), text.size(), digest.data());
  return absl::Base64Escape({reinterpret_cast<const char*>(digest.data()), digest.size()});
}

// A browser cannot set headers on a WebSocket, so the token comes as a cookie or a subprotocol.
std::optional<std::string> FindToken(const net::HttpRequest& request) {
  for (absl::string_view cookie :
       absl::StrSplit(ToAbsl(request.Header("cookie").value_or("")), ';')) {
    cookie = absl::StripAsciiWhitespace(cookie);
    if (absl::ConsumePrefix(&cookie, "token=")) {
      return std::string(absl::StripSuffix(absl::StripPrefix(cookie, "\""), "\""));
    }
  }
  absl::string_view protocols = ToAbsl(request.Header("sec-websocket-protocol").value_or(""));
  if (!absl::ConsumePrefix(&protocols, "Bearer,")) return std::nullopt;
  return std::string(absl::StripAsciiWhitespace(protocols));
}

net::HttpRequest AsPost(net::HttpRequest request) {
  request.method = "POST";
  if (const std::optional<std::string> token = FindToken(request)) {
    request.headers.emplace(request.headers.begin(), "authorization", "Bearer " + *token);
  }
  return request;
}

// The handler of the upgraded exchange, and itself the exchange that the service sees.
class WebSocket final : public net::HttpHandler, private net::HttpExchange {
 public:
  WebSocket(net::HttpExchange& socket, const net::HttpService& service, size_t message_bytes_max);
  ~WebSocket() override;

  void OnBody(std::string_view bytes) override;
  void OnRoom() override;
  void OnShutdown() override;

 private:
  const net::HttpRequest& request() const override { return request_; }
  net::Account& account() const override { return socket_.account(); }
  // A status and headers have no place in a WebSocket message.
  void AddHeader(std::string /*name*/, std::string /*value*/) override {}
  void BeginResponse(int /*status*/, std::string_view /*content_type*/) override {}
  void Respond(int status, std::string_view content_type, std::string_view body) override;
  void Write(std::string_view chunk) override;
  bool HasRoom() override;
  size_t UnsentBytes() const override { return socket_.UnsentBytes(); }
  void EndResponse() override;
  void AbortResponse() override { Close(WSLAY_CODE_INTERNAL_SERVER_ERROR); }
  void PauseReading(bool paused) override;
  void SwitchProtocols(std::string_view /*protocol*/) override { AbortResponse(); }

  static ssize_t Receive(wslay_event_context_ptr wslay, uint8_t* buffer, size_t size, int flags,
                         void* self);
  static ssize_t Send(wslay_event_context_ptr wslay, const uint8_t* data, size_t size, int flags,
                      void* self);
  static void OnMessage(wslay_event_context_ptr wslay, const wslay_event_on_msg_recv_arg* message,
                        void* self);

  void SendLine();
  void Close(uint16_t code);
  void Flush();
  // Pings are answered whether or not the service writes, so a full socket stops the reading too.
  void UpdatePause() { socket_.PauseReading(paused_ || !socket_.HasRoom()); }

  net::HttpExchange& socket_;
  const net::HttpRequest request_;
  wslay_event_context_ptr wslay_ = nullptr;
  std::string_view unread_;  // During OnBody.
  net::Charge partial_;      // What wslay holds of the next message.
  std::string received_;
  std::string line_;
  bool paused_ = false;
  bool wants_room_ = false;
  bool ended_ = false;
  std::unique_ptr<net::HttpHandler> handler_;
};

WebSocket::WebSocket(net::HttpExchange& socket, const net::HttpService& service,
                     size_t message_bytes_max)
    : socket_(socket), request_(AsPost(socket.request())), partial_(&socket.account()) {
  const wslay_event_callbacks callbacks{
      .recv_callback = Receive, .send_callback = Send, .on_msg_recv_callback = OnMessage};
  CHECK(wslay_event_context_server_init(&wslay_, &callbacks, this) == 0);
  wslay_event_config_set_max_recv_msg_length(wslay_, message_bytes_max);
  handler_ = service(*this);
  if (handler_ == nullptr) AbortResponse();
}

WebSocket::~WebSocket() {
  ended_ = true;
  handler_.reset();
  wslay_event_context_free(wslay_);
}

ssize_t WebSocket::Receive(wslay_event_context_ptr wslay, uint8_t* buffer, size_t size,
                           int /*flags*/, void* self) {
  std::string_view& unread = static_cast<WebSocket*>(self)->unread_;
  if (unread.empty()) {
    wslay_event_set_error(wslay, WSLAY_ERR_WOULDBLOCK);
    return -1;
  }
  const size_t count = unread.copy(reinterpret_cast<char*>(buffer), size);
  unread.remove_prefix(count);
  net::Charge& partial = static_cast<WebSocket*>(self)->partial_;
  partial.Set(partial.bytes() + count);
  return static_cast<ssize_t>(count);
}

ssize_t WebSocket::Send(wslay_event_context_ptr /*wslay*/, const uint8_t* data, size_t size,
                        int /*flags*/, void* self) {
  static_cast<WebSocket*>(self)->socket_.Write({reinterpret_cast<const char*>(data), size});
  return static_cast<ssize_t>(size);
}

void WebSocket::OnMessage(wslay_event_context_ptr /*wslay*/,
                          const wslay_event_on_msg_recv_arg* message, void* self) {
  constexpr size_t kControlFramingBytes = 6;
  net::Charge& partial = static_cast<WebSocket*>(self)->partial_;
  if (wslay_is_ctrl_frame(message->opcode)) {
    return partial.Set(partial.bytes() -
                       std::min(partial.bytes(), kControlFramingBytes + message->msg_length));
  }
  partial.Set(0);
  std::string& received = static_cast<WebSocket*>(self)->received_;
  received.append(reinterpret_cast<const char*>(message->msg), message->msg_length).append("\n");
}

void WebSocket::OnBody(std::string_view bytes) {
  unread_ = bytes;
  // wslay may stop before it has read everything.
  while (!unread_.empty() && wslay_event_want_read(wslay_) != 0) {
    if (wslay_event_recv(wslay_) != 0) return Close(WSLAY_CODE_PROTOCOL_ERROR);
  }
  std::string lines;
  lines.swap(received_);
  if (!lines.empty()) handler_->OnBody(lines);
  if (partial_.bytes() > 0 && !account().HasShare()) {
    net::Account::OutOfMemory().IgnoreError();
    return Close(kTryAgainLater);
  }
  Flush();
  if (!ended_) UpdatePause();
}

void WebSocket::OnRoom() {
  UpdatePause();
  if (std::exchange(wants_room_, false)) handler_->OnRoom();
}

void WebSocket::OnShutdown() {
  handler_->OnShutdown();
  Close(WSLAY_CODE_GOING_AWAY);
}

void WebSocket::Respond(int /*status*/, std::string_view /*content_type*/, std::string_view body) {
  Write(body);
  EndResponse();
}

void WebSocket::Write(std::string_view chunk) {
  while (!ended_) {
    const size_t end = chunk.find('\n');
    line_.append(chunk.substr(0, end));
    if (end == std::string_view::npos) return;
    chunk.remove_prefix(end + 1);
    SendLine();
  }
}

void WebSocket::SendLine() {
  std::string line;
  line.swap(line_);
  const wslay_event_msg message{.opcode = WSLAY_TEXT_FRAME,
                                .msg = reinterpret_cast<const uint8_t*>(line.data()),
                                .msg_length = line.size()};
  wslay_event_queue_msg(wslay_, &message);
  Flush();
}

bool WebSocket::HasRoom() {
  if (socket_.HasRoom()) return true;
  wants_room_ = true;
  return false;
}

void WebSocket::EndResponse() {
  if (!ended_ && !line_.empty()) SendLine();
  Close(WSLAY_CODE_NORMAL_CLOSURE);
}

void WebSocket::PauseReading(bool paused) {
  paused_ = paused;
  UpdatePause();
}

void WebSocket::Close(uint16_t code) {
  if (ended_) return;
  wslay_event_queue_close(wslay_, code, nullptr, 0);
  Flush();
}

void WebSocket::Flush() {
  if (ended_) return;
  ended_ = wslay_event_send(wslay_) != 0 || wslay_event_get_close_sent(wslay_) != 0;
  if (ended_) socket_.EndResponse();
}

void Refuse(net::HttpExchange& exchange, int status, std::string_view reason) {
  exchange.AddHeader("Sec-WebSocket-Version", "13");
  RespondPlainError(exchange, status, reason);
}

}  // namespace

bool IsWebSocketUpgrade(const net::HttpRequest& request) {
  return request.HasToken("upgrade", "websocket") && request.HasToken("connection", "upgrade");
}

std::unique_ptr<net::HttpHandler> ServeWebSocket(net::HttpExchange& exchange,
                                                 const net::HttpService& service,
                                                 size_t message_bytes_max) {
  const net::HttpRequest& request = exchange.request();
  const std::string_view key = request.Header("sec-websocket-key").value_or("");
  std::string key_bytes;
  if (request.method != "GET") {
    Refuse(exchange, 405, "Method Not Allowed\n");
    return nullptr;
  }
  if (!request.HasToken("sec-websocket-version", "13") ||
      !absl::Base64Unescape(ToAbsl(key), &key_bytes) || key_bytes.size() != kKeyBytes) {
    Refuse(exchange, 400, "Bad Request\n");
    return nullptr;
  }
  exchange.AddHeader("Sec-WebSocket-Accept", AcceptValue(key));
  if (request.Header("sec-websocket-protocol").value_or("").starts_with("Bearer")) {
    exchange.AddHeader("Sec-WebSocket-Protocol", "Bearer");
  }
  exchange.SwitchProtocols("websocket");
  return std::make_unique<WebSocket>(exchange, service, message_bytes_max);
}

}  // namespace bulkhead::gateway
