#include "shared/net/protocols/http1_session.h"

#include <absl/strings/str_cat.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <algorithm>
#include <optional>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/net/protocols/http1_parser.h"
#include "shared/net/refusals.h"

namespace bulkhead::net {
namespace {

// With this much unparsed we stop reading. It is more than the parser ever needs to see at once.
constexpr size_t kInputBytesMax = 2 * Http1Parser::kHeaderBytesMax;
// With this much unwritten a handler has no room, and no further request begins.
constexpr size_t kOutputBytesMax = 256 << 10;
// Headers up to this size are not charged: the bound on connections limits them.
constexpr size_t kOrdinaryHeaderBytes = 4 << 10;
// How much of a body we skip after an early response, to keep the connection.
constexpr size_t kSkippedBytesMax = 256 << 10;
// A client that has gone looks the same as a client that has only closed its sending side. If it
// closes within kHalfCloseDelayMax of its request, we assume that it awaits the response, until the
// response has been silent for kHalfClosedSilenceMax. If it closes later, it has given up.
constexpr Duration kHalfCloseDelayMax = std::chrono::milliseconds(500);
constexpr Duration kHalfClosedSilenceMax = std::chrono::seconds(10);
// While draining, an idle connection stays open this long, because closing it would fail a request
// that is on its way. A busy client sends its next request in time, and gets "Connection: close".
constexpr Duration kDrainingIdleMax = std::chrono::milliseconds(500);

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

// The state of one request and its response.
struct Exchange {
  enum class Response : uint8_t { kNotBegun, kStreaming, kEnded };

  Http1Parser parser;
  HttpHeaders added_headers;
  Response response = Response::kNotBegun;
  bool started = false;
  bool awaits_continue = false;
  bool body_end_delivered = false;
  bool chunked = false;
  bool switched = false;
  bool last = false;
  bool paused = false;
  bool wants_room = false;
  size_t header_bytes = 0;
  size_t skipped_bytes = 0;
  std::unique_ptr<HttpHandler> handler;
};
using Response = Exchange::Response;

class Http1Session final : public Session, private HttpExchange {
 public:
  explicit Http1Session(Connection& connection)
      : connection_(connection),
        input_(&account()),
        output_(&account()),
        headers_(&account()),
        silence_timer_(connection.loop(), [this] { Close(); }) {}
  ~Http1Session() override { DropHandler(); }

  bool WantsInput() const override { return input_.size() < kInputBytesMax; }
  void OnInput(std::string_view bytes) override;
  void OnInputEnd() override;
  void Settle() override;
  bool Produce(std::string& out) override;
  void Drain() override;
  void EndCalls() override;

 private:
  const HttpRequest& request() const override { return exchange_->parser.request(); }
  Account& account() const override { return connection_.account(); }
  void AddHeader(std::string name, std::string value) override;
  void Respond(int status, std::string_view content_type, std::string_view body) override;
  void BeginResponse(int status, std::string_view content_type) override;
  void Write(std::string_view chunk) override;
  bool HasRoom() override;
  size_t UnsentBytes() const override { return output_.size(); }
  void EndResponse() override;
  void AbortResponse() override;
  void PauseReading(bool paused) override;
  void SwitchProtocols(std::string_view protocol) override;

  // Each of these takes what it uses from the front of `input`, and returns whether to go on.
  bool Advance(std::string_view& input);
  bool AdvanceBody(std::string_view& input);
  bool Parse(std::string_view& input);

  void Process(std::string_view& input);
  void ProcessQueued();
  void Start();
  void EndExchange();
  void Reject(int status, std::string_view reason);
  void DropHandler();
  void Close();

  bool is_head() const { return request().method == "HEAD"; }
  bool CanKeepAlive() const;
  void QueueHead(int status, std::string_view content_type, std::string_view framing);
  void Queue(std::string_view bytes);

  Connection& connection_;
  ByteQueue input_;
  ByteQueue output_;
  Charge headers_;
  std::optional<Exchange> exchange_;
  TimePoint last_input_;
  Timer silence_timer_;
  bool served_any_ = false;
  bool input_ended_ = false;
  bool draining_ = false;
  bool closed_ = false;
};

// Requests.

void Http1Session::OnInput(std::string_view bytes) {
  last_input_ = connection_.loop().now();
  if (input_.empty()) {
    Process(bytes);
    if (!closed_) input_.Append(bytes);
  } else {
    input_.Append(bytes);
    ProcessQueued();
  }
  const bool holds_input = input_.charged() || headers_.bytes() > 0;
  if (closed_ || !holds_input || account().HasShare()) return;
  const absl::Status status = Account::OutOfMemory();
  exchange_ ? Reject(503, ToStd(status.message())) : Close();
  input_.Clear();
}

void Http1Session::OnInputEnd() {
  input_ended_ = true;
  ProcessQueued();
  if (!exchange_ || exchange_->response == Response::kEnded) return;
  if (connection_.loop().now() > last_input_ + kHalfCloseDelayMax) return Close();
  silence_timer_.StartAfter(kHalfClosedSilenceMax);
}

void Http1Session::Settle() {
  if (exchange_ && exchange_->response != Response::kEnded && exchange_->wants_room &&
      output_.size() < kOutputBytesMax) {
    exchange_->wants_room = false;
    exchange_->handler->OnRoom();
  }
  ProcessQueued();
}

void Http1Session::ProcessQueued() {
  std::string_view input = input_.view();
  Process(input);
  input_.Consume(input_.size() - input.size());
}

void Http1Session::Process(std::string_view& input) {
  while (!closed_ && Advance(input)) {
  }
  connection_.WriteSoon();  // Which also reconsiders whether to read.
}

bool Http1Session::Advance(std::string_view& input) {
  if (!exchange_) {
    // Some clients follow a body with a line break.
    input.remove_prefix(std::min(input.find_first_not_of("\r\n"), input.size()));
    if (input.empty() && input_ended_) Close();
    if (draining_ && served_any_ && !input_ended_) {
      if (!input.empty()) silence_timer_.Cancel();
      if (input.empty() && !silence_timer_.running()) silence_timer_.StartAfter(kDrainingIdleMax);
    }
    if (input.empty() || output_.size() >= kOutputBytesMax) return false;
    exchange_.emplace();
  }
  if (exchange_->started) return AdvanceBody(input);
  if (!Parse(input)) {
    connection_.BeginHandshake();
    return false;
  }
  if (exchange_->parser.headers_done()) Start();
  return true;
}

bool Http1Session::AdvanceBody(std::string_view& input) {
  Exchange& exchange = *exchange_;
  if (exchange.response == Response::kEnded) {
    DropHandler();
    if (!exchange.last && !exchange.parser.done()) return Parse(input);
    EndExchange();
    return true;
  }
  if (exchange.paused) return false;
  if (exchange.switched) {
    if (input.empty() && input_ended_) Close();
    if (input.empty()) return false;
    exchange.handler->OnBody(std::exchange(input, {}));
    return true;
  }
  if (!exchange.parser.done()) return Parse(input);
  if (std::exchange(exchange.body_end_delivered, true)) return false;
  exchange.handler->OnBodyEnd();
  return true;
}

bool Http1Session::Parse(std::string_view& input) {
  Exchange& exchange = *exchange_;
  const Http1Parser::Step step = input.empty() ? Http1Parser::Step() : exchange.parser.Parse(input);
  if (step.error_status != 0) {
    if (step.error_status == 431) Refusal("headers", absl::UnknownError(step.error)).IgnoreError();
    Reject(step.error_status, step.error);
    return false;
  }
  if (step.consumed == 0) {
    if (input_ended_) Reject(400, "the request was cut short");
    return false;
  }
  input.remove_prefix(step.consumed);
  if (!exchange.started) {
    exchange.header_bytes += step.consumed;
    const size_t held =
        exchange.header_bytes + request().headers.size() * sizeof(HttpHeaders::value_type);
    if (held > kOrdinaryHeaderBytes) headers_.Set(held);
  }
  if (exchange.response == Response::kEnded) {
    exchange.skipped_bytes += step.consumed;
    exchange.last = exchange.skipped_bytes > kSkippedBytesMax;
  } else if (!step.body.empty()) {
    exchange.handler->OnBody(step.body);
  }
  return true;
}

void Http1Session::Start() {
  Exchange& exchange = *exchange_;
  connection_.EndHandshake();
  served_any_ = exchange.started = true;
  exchange.parser.request().is_tls = connection_.is_tls();
  exchange.parser.request().common_name = connection_.common_name();
  exchange.awaits_continue =
      request().ExpectsContinue() && !exchange.parser.is_http10() && !exchange.parser.done();
  if (request().method == "OPTIONS" && request().raw_path == "*") return Respond(200, "", "");
  const HttpService* service = connection_.services().http;
  if (service == nullptr) return Respond(404, kPlainText, "404 page not found\n");

  exchange.handler = (*service)(*this);
  if (exchange.handler == nullptr) {
    Respond(500, kPlainText, "the service gave no answer\n");
    EndResponse();
  } else if (exchange.response == Response::kNotBegun &&
             std::exchange(exchange.awaits_continue, false)) {
    Queue("HTTP/1.1 100 Continue\r\n\r\n");
  }
}

void Http1Session::EndExchange() {
  if (exchange_->last) return Close();
  exchange_.reset();
  headers_.Set(0);
}

void Http1Session::Reject(int status, std::string_view reason) {
  exchange_->last = true;
  Respond(status, kPlainText,
          absl::StrCat(status, " ", ToAbsl(ReasonPhrase(status)), ": ", ToAbsl(reason), "\n"));
  Close();
}

void Http1Session::DropHandler() {
  if (!exchange_) return;
  exchange_->response = Response::kEnded;
  exchange_->handler.reset();
}

// An unfinished response is left without its last chunk, so the client sees that it was cut off.
void Http1Session::Close() {
  closed_ = true;
  DropHandler();
  connection_.CloseAfterWriting();
}

void Http1Session::PauseReading(bool paused) {
  if (std::exchange(exchange_->paused, paused) && !paused) connection_.SettleSoon();
}

void Http1Session::Drain() {
  draining_ = true;
  connection_.SettleSoon();
}

void Http1Session::EndCalls() {
  if (exchange_ && exchange_->started && exchange_->response != Response::kEnded) {
    exchange_->handler->OnShutdown();
    Respond(503, kPlainText, "the server is shutting down\n");
  }
  Close();
}

// Responses.

void Http1Session::AddHeader(std::string name, std::string value) {
  // A line break would let the text pass for another header.
  const auto is_control = [](char c) { return c == '\r' || c == '\n' || c == '\0'; };
  std::replace_if(name.begin(), name.end(), is_control, '-');
  std::replace_if(value.begin(), value.end(), is_control, ' ');
  exchange_->added_headers.emplace_back(std::move(name), std::move(value));
}

void Http1Session::Respond(int status, std::string_view content_type, std::string_view body) {
  if (exchange_->response != Response::kNotBegun) return;
  const bool bodiless = status == 204 || status == 304;
  // A client that was never told to continue may or may not send its body.
  if (exchange_->awaits_continue) exchange_->last = true;
  if (!exchange_->last && !exchange_->parser.done() &&
      exchange_->parser.content_length() > kSkippedBytesMax) {
    exchange_->last = true;
  }
  QueueHead(status, content_type,
            bodiless ? "" : absl::StrCat("Content-Length: ", body.size(), "\r\n"));
  if (!bodiless && !is_head()) Queue(body);
  EndResponse();
}

void Http1Session::BeginResponse(int status, std::string_view content_type) {
  if (exchange_->response != Response::kNotBegun) return;
  if (std::exchange(exchange_->awaits_continue, false)) Queue("HTTP/1.1 100 Continue\r\n\r\n");
  const bool chunked = !exchange_->parser.is_http10();
  exchange_->last = !chunked;
  exchange_->chunked = chunked && !is_head();
  QueueHead(status, content_type, chunked ? "Transfer-Encoding: chunked\r\n" : "");
  if (is_head()) EndResponse();
}

void Http1Session::SwitchProtocols(std::string_view protocol) {
  if (exchange_->response != Response::kNotBegun) return;
  exchange_->switched = exchange_->last = true;
  QueueHead(101, "", absl::StrCat("Upgrade: ", ToAbsl(protocol), "\r\n"));
  connection_.SettleSoon();
}

void Http1Session::Write(std::string_view chunk) {
  if (exchange_->response == Response::kEnded || chunk.empty()) return;
  CHECK(exchange_->response == Response::kStreaming);
  if (!exchange_->chunked) return Queue(chunk);
  const std::string size_line = absl::StrCat(absl::Hex(chunk.size()), "\r\n");
  output_.Reserve(size_line.size() + chunk.size() + 2);
  Queue(size_line);
  Queue(chunk);
  Queue("\r\n");
}

bool Http1Session::HasRoom() {
  if (exchange_->response != Response::kEnded && output_.size() < kOutputBytesMax) return true;
  exchange_->wants_room = true;
  return false;
}

void Http1Session::EndResponse() {
  if (exchange_->response == Response::kEnded) return;
  CHECK(exchange_->response == Response::kStreaming);
  if (exchange_->chunked) Queue("0\r\n\r\n");
  exchange_->response = Response::kEnded;
  connection_.SettleSoon();
}

void Http1Session::AbortResponse() {
  if (std::exchange(exchange_->response, Response::kEnded) == Response::kEnded) return;
  exchange_->last = true;
  connection_.SettleSoon();
}

bool Http1Session::CanKeepAlive() const {
  return !exchange_->last && !draining_ && exchange_->parser.keep_alive();
}

void Http1Session::QueueHead(int status, std::string_view content_type, std::string_view framing) {
  Exchange& exchange = *exchange_;
  exchange.response = Response::kStreaming;
  exchange.last = !CanKeepAlive();
  std::string head = absl::StrCat(exchange.parser.is_http10() ? "HTTP/1.0 " : "HTTP/1.1 ", status,
                                  " ", ToAbsl(ReasonPhrase(status)), "\r\n");
  for (const auto& [name, value] : exchange.added_headers) {
    absl::StrAppend(&head, name, ": ", value, "\r\n");
  }
  if (!content_type.empty()) absl::StrAppend(&head, "Content-Type: ", ToAbsl(content_type), "\r\n");
  head += absl::FormatTime("Date: %a, %d %b %Y %H:%M:%S GMT\r\n", absl::Now(), absl::UTCTimeZone());
  if (exchange.switched) {
    head += "Connection: Upgrade\r\n";
  } else if (exchange.last) {
    head += "Connection: close\r\n";
  } else if (exchange.parser.is_http10()) {
    head += "Connection: keep-alive\r\n";
  }
  Queue(head.append(framing).append("\r\n"));
}

void Http1Session::Queue(std::string_view bytes) {
  output_.Append(bytes);
  connection_.WriteSoon();
}

bool Http1Session::Produce(std::string& out) {
  if (output_.empty()) return false;
  const bool was_full = output_.size() >= kOutputBytesMax;
  out.append(output_.view().substr(0, kTurnOutputBytesMax));
  output_.Consume(out.size());
  if (was_full && output_.size() < kOutputBytesMax) connection_.SettleSoon();
  if (input_ended_) silence_timer_.StartAfter(kHalfClosedSilenceMax);
  return !output_.empty();
}

}  // namespace

std::unique_ptr<Session> NewHttp1Session(Connection& connection) {
  return std::make_unique<Http1Session>(connection);
}

}  // namespace bulkhead::net
