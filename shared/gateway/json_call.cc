#include "shared/gateway/json_call.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "shared/base/check.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/gateway/json_decoder.h"
#include "shared/gateway/json_encoder.h"
#include "shared/gateway/json_scanner.h"
#include "shared/net/byte_queue.h"
#include "shared/net/call_observer.h"
#include "shared/net/grpc_wire.h"
#include "shared/net/refusals.h"

namespace bulkhead::gateway {
namespace {

constexpr std::string_view kJson = "application/json";
// A single response larger than this is converted as it is written, and sent in chunks.
constexpr size_t kWholeResponseBytesMax = 4 << 20;

// A guess at what the names of a response's header and first fields add.
constexpr size_t kJsonOverheadBytes = 256;

int HttpStatus(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kAborted:
      return 409;
    case absl::StatusCode::kResourceExhausted:
      return 429;
    case absl::StatusCode::kCancelled:
      return 499;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

std::string JsonMessage(const absl::Status& error) {
  std::string message;
  AppendJsonString(ToStd(error.message()), message);
  return message;
}

// Patroni reads `grpc_code` here, and APISIX `http_code`, as etcd 3.5 sent them.
std::string StreamErrorLine(const absl::Status& error) {
  return absl::StrCat(R"({"error":{"code":)", error.raw_code(), R"(,"message":)",
                      JsonMessage(error), R"(,"grpc_code":)", error.raw_code(), R"(,"http_code":)",
                      HttpStatus(error.code()), "}}\n");
}

class JsonCall final : public net::HttpHandler, private net::Call {
 public:
  JsonCall(EventLoop& loop, const Route& route, net::HttpExchange& exchange, TimePoint deadline);
  ~JsonCall() override;

  void OnBody(std::string_view bytes) override;
  void OnBodyEnd() override;
  void OnRoom() override;
  void OnShutdown() override { Finish(net::Draining()); }

 private:
  std::optional<std::string_view> Metadata(std::string_view key) const override;
  net::Account* account() const override { return &exchange_.account(); }
  TimePoint deadline() const override { return deadline_; }
  void Write(std::initializer_list<std::string_view> parts) override;
  void BeginMessage(size_t size) override;
  void WritePart(std::string_view bytes) override;
  bool HasRoom() override { return !finished_ && exchange_.HasRoom(); }
  size_t UnsentBytes() const override { return exchange_.UnsentBytes(); }
  void Finish(const absl::Status& status) override;
  void PauseReading(bool paused) override;

  void Start();
  void Pump();
  void AwaitMore();
  void OnSilence();
  bool ReadRequest();
  void EndRequests();
  void OnRequest(absl::StatusOr<std::string> wire);

  void WriteWhole(std::string_view wire);
  void WritePiece(std::string_view bytes);
  void BeginSuccess();
  void FinishStream(const absl::Status& status);
  void FinishSingle(const absl::Status& status);

  const Route route_;
  net::HttpExchange& exchange_;
  const TimePoint deadline_;
  Timer deadline_timer_;
  Timer resume_timer_;
  Timer silence_timer_;

  net::ByteQueue input_;
  JsonScanner scanner_;
  size_t scanned_bytes_ = 0;            // Of input_.
  std::optional<std::string> request_;  // Not yet delivered.
  bool body_ended_ = false;
  bool requests_ended_ = false;
  bool half_close_delivered_ = false;
  bool paused_ = false;

  size_t owed_bytes_ = 0;  // Of the message being written.
  std::string message_;
  std::optional<PiecewiseEncoder> piecewise_;
  std::string single_response_;  // Held until the status is known.
  bool response_begun_ = false;
  bool finished_ = false;

  net::Observation observation_;
  std::unique_ptr<net::CallHandler> handler_;
};

JsonCall::JsonCall(EventLoop& loop, const Route& route, net::HttpExchange& exchange,
                   TimePoint deadline)
    : route_(route),
      exchange_(exchange),
      deadline_(deadline),
      deadline_timer_(loop, [this] { Finish(net::DeadlinePassed()); }),
      resume_timer_(loop, [this] { Pump(); }),
      silence_timer_(loop, [this] { OnSilence(); }),
      input_(&exchange.account()) {
  if (deadline_ != TimePoint::max()) deadline_timer_.StartAt(deadline_);
  if (const absl::Status status = exchange.account().AdmitCall(route.method->urgent);
      !status.ok()) {
    Finish(status);
  } else if (route_.method->request_stream) {
    Start();
  } else {
    AwaitMore();
  }
}

JsonCall::~JsonCall() {
  finished_ = true;
  observation_.Cancel();
  handler_.reset();
}

void JsonCall::Start() {
  if (deadline_ <= Clock::now()) return Finish(net::DeadlinePassed());
  observation_.Start(*route_.method, *this);
  handler_ = route_.method->start(*this);
  if (handler_ == nullptr) Finish(absl::InternalError("the method gave no answer"));
}

std::optional<std::string_view> JsonCall::Metadata(std::string_view key) const {
  const net::HttpRequest& request = exchange_.request();
  // This key marks a call as coming from the gateway, so it is present whatever the client sent.
  if (key == "grpcgateway-accept") return request.Header("accept").value_or("*/*");
  if (key == "authorization" && request.Header(key)) return request.Header(key);
  const auto value = request.Header("grpc-metadata-" + std::string(key));
  if (value && std::all_of(value->begin(), value->end(), absl::ascii_isprint)) return value;
  return std::nullopt;
}

// Requests.

void JsonCall::OnBody(std::string_view bytes) {
  if (requests_ended_ || finished_) return;
  input_.Append(bytes);
  Pump();
  if (!input_.charged() || account()->HasShare()) return;
  Finish(net::Account::OutOfMemory());
  input_.Clear();
}

void JsonCall::AwaitMore() { silence_timer_.StartAfter(account()->ledger().half_sent_timeout); }

void JsonCall::OnSilence() {
  if (finished_ || paused_ || requests_ended_) return;
  // A stream may rest between its messages.
  if (!route_.method->request_stream || !std::ranges::all_of(input_.view(), IsJsonSpace)) {
    Finish(net::HalfSent());
  }
}

void JsonCall::OnBodyEnd() {
  body_ended_ = true;
  Pump();
}

void JsonCall::PauseReading(bool paused) {
  if (finished_ || std::exchange(paused_, paused) == paused) return;
  exchange_.PauseReading(paused);
  if (!paused) resume_timer_.StartAfter(Duration::zero());
}

void JsonCall::Pump() {
  while (!finished_ && !paused_) {
    if (request_) {
      observation_.Deliver(*handler_, *std::exchange(request_, std::nullopt));
    } else if (requests_ended_) {
      input_.Clear();
      if (!std::exchange(half_close_delivered_, true)) handler_->OnHalfClose();
      return;
    } else if (!ReadRequest()) {
      return AwaitMore();
    }
  }
}

// Returns false if it needs more of the body.
bool JsonCall::ReadRequest() {
  const absl::StatusOr<size_t> scanned = scanner_.Scan(input_.view().substr(scanned_bytes_));
  scanned_bytes_ += scanned.value_or(0);
  const size_t bytes_max = JsonBytesMax(route_.message_bytes_max);
  if (!scanned.ok()) {
    OnRequest(scanned.status());
  } else if (scanned_bytes_ > bytes_max) {
    Finish(net::Refusal("message",
                        absl::ResourceExhaustedError(absl::StrCat(
                            "received JSON message larger than max (", bytes_max, " bytes)"))));
  } else if (scanner_.done()) {
    OnRequest(JsonToWire(input_.view().substr(0, scanned_bytes_), *route_.request));
    input_.Consume(std::exchange(scanned_bytes_, 0));
    scanner_ = {};
  } else if (body_ended_) {
    EndRequests();
  } else {
    return false;
  }
  return true;
}

void JsonCall::EndRequests() {
  requests_ended_ = true;
  if (const absl::Status status = scanner_.End(); !status.ok()) return OnRequest(status);
  if (scanner_.done()) return OnRequest(JsonToWire(input_.view(), *route_.request));
  if (!route_.method->request_stream) OnRequest(std::string());
}

void JsonCall::OnRequest(absl::StatusOr<std::string> wire) {
  const bool request_stream = route_.method->request_stream;
  if (!wire.ok() || !request_stream) requests_ended_ = true;
  if (!wire.ok() && request_stream) {
    // As in etcd, the requests before it stand and the client is not told.
    log::Debug("bad JSON ended a stream of requests", {{"error", wire.status()}});
  } else if (!wire.ok()) {
    finished_ = true;
    RespondError(exchange_, wire.status());
  } else if (wire->size() > route_.message_bytes_max) {
    Finish(net::MessageTooLarge(wire->size(), route_.message_bytes_max));
  } else {
    request_ = *std::move(wire);
    if (!request_stream) Start();
  }
}

// Responses.

void JsonCall::OnRoom() {
  if (!finished_ && handler_ != nullptr) handler_->OnRoom();
}

void JsonCall::Write(std::initializer_list<std::string_view> parts) {
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  BeginMessage(size);
  for (const std::string_view part : parts) WritePart(part);
}

void JsonCall::BeginMessage(size_t size) {
  if (finished_) return;
  CHECK(owed_bytes_ == 0);
  observation_.Sent(size);
  owed_bytes_ = size;
  if (!route_.response_stream && size > kWholeResponseBytesMax)
    piecewise_.emplace(*route_.response);
  if (size == 0) WriteWhole({});
}

void JsonCall::WritePart(std::string_view bytes) {
  if (finished_ || bytes.empty()) return;
  CHECK(bytes.size() <= owed_bytes_);
  if (!account()->Affords(bytes.size())) return Finish(net::Account::OutOfMemory());
  owed_bytes_ -= bytes.size();
  observation_.Show(bytes);
  if (piecewise_) return WritePiece(bytes);
  if (message_.empty() && owed_bytes_ == 0) return WriteWhole(bytes);
  message_.append(bytes);
  if (owed_bytes_ > 0) return;
  std::string wire;
  wire.swap(message_);
  WriteWhole(wire);
}

void JsonCall::WriteWhole(std::string_view wire) {
  std::string json = route_.response_stream ? R"({"result":)" : "";
  json.reserve(wire.size() / 2 * 3 + kJsonOverheadBytes);
  if (const absl::Status status = AppendJson(wire, *route_.response, json); !status.ok()) {
    return Finish(status);
  }
  if (route_.response_stream) {
    BeginSuccess();
    exchange_.Write(json.append("}\n"));
  } else {
    single_response_ = std::move(json);
  }
}

void JsonCall::WritePiece(std::string_view bytes) {
  std::string json;
  absl::Status status = piecewise_->Add(bytes, json);
  if (status.ok() && owed_bytes_ == 0) status = piecewise_->End(json);
  if (!status.ok()) return Finish(status);
  if (json.empty()) return;
  BeginSuccess();
  exchange_.Write(json);
}

// Headers wait for the first message, so that an early error can still choose the HTTP status.
void JsonCall::BeginSuccess() {
  if (std::exchange(response_begun_, true)) return;
  exchange_.AddHeader("Grpc-Metadata-Content-Type", "application/grpc");
  exchange_.BeginResponse(200, kJson);
}

void JsonCall::Finish(const absl::Status& status) {
  if (std::exchange(finished_, true)) return;
  const absl::Status outcome = owed_bytes_ > 0 && status.ok()
                                   ? absl::InternalError("the response ended inside a message")
                                   : status;
  observation_.End(outcome);
  if (route_.response_stream) return FinishStream(outcome);
  FinishSingle(outcome);
}

void JsonCall::FinishStream(const absl::Status& status) {
  if (!response_begun_) {
    exchange_.BeginResponse(status.ok() ? 200 : HttpStatus(status.code()),
                            status.ok() ? "" : kJson);
  }
  if (!status.ok()) exchange_.Write(StreamErrorLine(status));
  exchange_.EndResponse();
}

void JsonCall::FinishSingle(const absl::Status& status) {
  if (response_begun_) return status.ok() ? exchange_.EndResponse() : exchange_.AbortResponse();
  if (!status.ok()) return RespondError(exchange_, status);
  if (single_response_.empty()) {
    return RespondError(exchange_, absl::InternalError("the method gave no response"));
  }
  exchange_.AddHeader("Grpc-Metadata-Content-Type", "application/grpc");
  exchange_.Respond(200, kJson, single_response_);
}

}  // namespace

std::unique_ptr<net::HttpHandler> StartJsonCall(EventLoop& loop, const Route& route,
                                                net::HttpExchange& exchange) {
  TimePoint deadline = TimePoint::max();
  const std::string_view text = exchange.request().Header("grpc-timeout").value_or("");
  if (const std::optional<Duration> timeout = net::ParseTimeout(text)) {
    if (*timeout > Duration::zero()) deadline = Clock::now() + *timeout;
  } else if (!text.empty()) {
    RespondError(exchange,
                 absl::InvalidArgumentError("invalid grpc-timeout: " + std::string(text)));
    return nullptr;
  }
  return std::make_unique<JsonCall>(loop, route, exchange, deadline);
}

// Patroni recognises an error by `error`, as etcd 3.5 sent it.
void RespondError(net::HttpExchange& exchange, const absl::Status& error) {
  const std::string message = JsonMessage(error);
  exchange.Respond(HttpStatus(error.code()), kJson,
                   absl::StrCat(R"({"code":)", error.raw_code(), R"(,"message":)", message,
                                R"(,"error":)", message, "}"));
}

}  // namespace bulkhead::gateway
