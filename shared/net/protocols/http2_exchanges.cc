#include "shared/net/protocols/http2_exchanges.h"

#include <absl/strings/ascii.h>
#include <absl/time/clock.h>
#include <absl/time/time.h>

#include <algorithm>
#include <string>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/net/grpc_wire.h"
#include "shared/net/http2_headers.h"

namespace bulkhead::net {
namespace {

// A stream normally has room until it has queued kStreamQueueBytesMax. Once its connection has
// queued kConnectionQueueBytesMax, or the server is short of memory, the limit drops to
// kStreamQueueBytesMin.
constexpr size_t kStreamQueueBytesMax = 256 << 10;
constexpr size_t kConnectionQueueBytesMax = 16 << 20;
constexpr size_t kStreamQueueBytesMin = 8 << 10;

constexpr std::string_view kPlainText = "text/plain; charset=utf-8";

// HTTP/2 has its own framing, and forbids these.
bool IsAboutTheConnection(std::string_view name) {
  return name == "connection" || name == "upgrade" || name == "transfer-encoding" ||
         name == "keep-alive";
}

}  // namespace

class Http2Exchanges::Stream final : public HttpExchange {
 public:
  Stream(Http2Exchanges& owner, int32_t id, HttpRequest request)
      : owner_(owner),
        id_(id),
        request_(std::move(request)),
        input_(&account()),
        output_(&account()),
        charge_(&account()) {
    account().OpenStream();
    charge_.Set(owner.header_bytes_);
  }
  ~Stream() override {
    closed_ = ended_ = true;
    handler_.reset();
    owner_.queued_bytes_ -= output_.size();
    account().CloseStream();
  }

  const HttpRequest& request() const override { return request_; }
  Account& account() const override { return owner_.connection_.account(); }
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

  void Start(const HttpService& service, bool has_target);
  void OnData(std::string_view bytes);
  void OnRequestEnd();
  void OnResponseEnd();
  void OnClosed();
  void OnShutdown();
  void Settle();
  void Submit();
  bool closed() const { return closed_; }

 private:
  static ssize_t ReadOutput(nghttp2_session* h2, int32_t id, uint8_t* buffer, size_t size_max,
                            uint32_t* flags, nghttp2_data_source* source, void* user_data);

  void Pump();
  bool IsUnderBound() const;
  void SettleSoon();
  void WriteSoon();

  Http2Exchanges& owner_;
  const int32_t id_;
  const HttpRequest request_;
  HttpHeaders response_headers_;
  ByteQueue input_;  // At most one window, which reopens as the handler takes it.
  ByteQueue output_;
  Charge charge_;  // For the request's headers.
  bool request_ended_ = false;
  bool body_end_delivered_ = false;
  bool paused_ = false;
  bool wants_room_ = false;
  bool owes_continue_ = false;
  bool begun_ = false;
  bool submitted_ = false;
  bool ended_ = false;
  bool aborted_ = false;
  bool closed_ = false;
  std::unique_ptr<HttpHandler> handler_;
};

void Http2Exchanges::Stream::Start(const HttpService& service, bool has_target) {
  if (request_.method.empty() || !has_target) {
    return Respond(400, kPlainText, "400 Bad Request: it needs :method and a well-formed :path\n");
  }
  if (request_.method == "OPTIONS" && request_.raw_path == "*") return Respond(200, "", "");
  // Admitted as urgent, because it may be a health probe. The gateway admits its own calls again.
  if (const absl::Status status = account().AdmitCall(/*urgent=*/true); !status.ok()) {
    return Respond(503, kPlainText, std::string(status.message()) + "\n");
  }
  handler_ = service(*this);
  if (handler_ == nullptr) {
    Respond(500, kPlainText, "the service gave no answer\n");
    EndResponse();
  } else if (!ended_ && request_.ExpectsContinue()) {
    owes_continue_ = true;
    WriteSoon();
  }
}

void Http2Exchanges::Stream::OnData(std::string_view bytes) {
  if (ended_) return;
  input_.Append(bytes);
  Pump();
  if (!input_.charged() || account().HasShare()) return;
  Respond(503, kPlainText, std::string(Account::OutOfMemory().message()) + "\n");
  AbortResponse();
  input_.Clear();
}

void Http2Exchanges::Stream::OnRequestEnd() {
  request_ended_ = true;
  Pump();
}

void Http2Exchanges::Stream::Pump() {
  if (!ended_ && !paused_ && !input_.empty()) {
    nghttp2_session_consume_stream(owner_.h2_, id_, input_.size());
    owner_.connection_.WriteSoon();
    handler_->OnBody(input_.view());
    input_.Clear();
  }
  if (!ended_ && !paused_ && request_ended_ && !std::exchange(body_end_delivered_, true)) {
    handler_->OnBodyEnd();
  }
}

void Http2Exchanges::Stream::PauseReading(bool paused) {
  if (std::exchange(paused_, paused) && !paused) SettleSoon();
}

void Http2Exchanges::Stream::AddHeader(std::string name, std::string value) {
  absl::AsciiStrToLower(&name);
  if (IsAboutTheConnection(name)) return;
  std::ranges::replace_if(
      value, [](char c) { return c == '\r' || c == '\n' || c == '\0'; }, ' ');
  response_headers_.emplace_back(std::move(name), std::move(value));
}

void Http2Exchanges::Stream::Respond(int status, std::string_view content_type,
                                     std::string_view body) {
  if (begun_ || ended_) return;
  const bool bodiless = status == 204 || status == 304;
  if (!bodiless) AddHeader("content-length", std::to_string(body.size()));
  BeginResponse(status, content_type);
  if (!bodiless) Write(body);
  EndResponse();
}

void Http2Exchanges::Stream::BeginResponse(int status, std::string_view content_type) {
  if (ended_ || std::exchange(begun_, true)) return;
  response_headers_.emplace(response_headers_.begin(), ":status", std::to_string(status));
  if (!content_type.empty()) AddHeader("content-type", std::string(content_type));
  AddHeader("date",
            absl::FormatTime("%a, %d %b %Y %H:%M:%S GMT", absl::Now(), absl::UTCTimeZone()));
  WriteSoon();
  if (request_.method == "HEAD") EndResponse();
}

void Http2Exchanges::Stream::SwitchProtocols(std::string_view /*protocol*/) {
  Respond(505, kPlainText, "an upgrade needs HTTP/1.1\n");
}

void Http2Exchanges::Stream::Write(std::string_view chunk) {
  if (ended_ || chunk.empty()) return;
  CHECK(begun_);
  output_.Append(chunk);
  owner_.queued_bytes_ += chunk.size();
  WriteSoon();
}

bool Http2Exchanges::Stream::IsUnderBound() const {
  const bool crowded = owner_.queued_bytes_ >= kConnectionQueueBytesMax || account().crowded();
  return output_.size() < (crowded ? kStreamQueueBytesMin : kStreamQueueBytesMax);
}

bool Http2Exchanges::Stream::HasRoom() {
  if (!ended_ && IsUnderBound()) return true;
  wants_room_ = true;
  return false;
}

void Http2Exchanges::Stream::EndResponse() {
  if (std::exchange(ended_, true)) return;
  CHECK(begun_);
  SettleSoon();
  WriteSoon();
}

void Http2Exchanges::Stream::AbortResponse() {
  if (std::exchange(ended_, true)) return;
  aborted_ = true;
  SettleSoon();
  WriteSoon();
}

void Http2Exchanges::Stream::OnShutdown() {
  if (ended_) return;
  handler_->OnShutdown();
  Respond(503, kPlainText, "the server is shutting down\n");
  AbortResponse();
}

void Http2Exchanges::Stream::Submit() {
  if (closed_) return;
  if (std::exchange(owes_continue_, false) && !request_ended_ && !ended_) {
    const nghttp2_nv status = MakeHeader(":status", "100", NGHTTP2_NV_FLAG_NONE);
    nghttp2_submit_headers(owner_.h2_, NGHTTP2_FLAG_NONE, id_, nullptr, &status, 1, nullptr);
  }
  if (!begun_ && !aborted_) return;
  if (aborted_) {
    nghttp2_submit_rst_stream(owner_.h2_, NGHTTP2_FLAG_NONE, id_, NGHTTP2_INTERNAL_ERROR);
  } else if (std::exchange(submitted_, true)) {
    nghttp2_session_resume_data(owner_.h2_, id_);
  } else {
    std::vector<nghttp2_nv> headers;
    for (const auto& [name, value] : response_headers_) {
      headers.push_back(MakeHeader(name, value, NGHTTP2_NV_FLAG_NONE));
    }
    TakeTurns(owner_.h2_, id_);
    const nghttp2_data_provider body{.source = {.ptr = this}, .read_callback = ReadOutput};
    nghttp2_submit_response(owner_.h2_, id_, headers.data(), headers.size(),
                            ended_ && output_.empty() ? nullptr : &body);
  }
}

ssize_t Http2Exchanges::Stream::ReadOutput(nghttp2_session* /*h2*/, int32_t /*id*/, uint8_t* buffer,
                                           size_t size_max, uint32_t* flags,
                                           nghttp2_data_source* source, void* /*user_data*/) {
  Stream& stream = *static_cast<Stream*>(source->ptr);
  const size_t size = stream.output_.view().copy(reinterpret_cast<char*>(buffer), size_max);
  stream.output_.Consume(size);
  stream.owner_.queued_bytes_ -= size;
  if (stream.wants_room_ && stream.IsUnderBound()) stream.SettleSoon();
  if (stream.ended_ && !stream.aborted_ && stream.output_.empty()) {
    *flags = NGHTTP2_DATA_FLAG_EOF;
  } else if (size == 0) {
    return NGHTTP2_ERR_DEFERRED;
  }
  return static_cast<ssize_t>(size);
}

void Http2Exchanges::Stream::OnResponseEnd() {
  if (request_ended_) return;
  nghttp2_submit_rst_stream(owner_.h2_, NGHTTP2_FLAG_NONE, id_, NGHTTP2_NO_ERROR);
}

void Http2Exchanges::Stream::OnClosed() {
  SettleSoon();
  closed_ = ended_ = true;
}

void Http2Exchanges::Stream::Settle() {
  Pump();
  if (!ended_ && wants_room_ && IsUnderBound()) {
    wants_room_ = false;
    handler_->OnRoom();
  }
  if (ended_) handler_.reset();
}

void Http2Exchanges::Stream::SettleSoon() {
  if (closed_) return;
  owner_.unsettled_.insert(id_);
  owner_.connection_.SettleSoon();
}

void Http2Exchanges::Stream::WriteSoon() {
  owner_.unwritten_.insert(id_);
  owner_.connection_.WriteSoon();
}

Http2Exchanges::Http2Exchanges(Connection& connection, nghttp2_session* h2)
    : connection_(connection), h2_(h2) {}

Http2Exchanges::~Http2Exchanges() { ForgetHeaders(); }

void Http2Exchanges::OnHeader(nghttp2_rcbuf* name, nghttp2_rcbuf* value) {
  if (is_grpc_) return;
  header_bytes_ += View(name).size() + View(value).size() + kHeaderOverheadBytes;
  is_grpc_ = View(name) == "content-type" && IsGrpcContentType(View(value));
  if (!WantsStream()) return;
  nghttp2_rcbuf_incref(name);
  nghttp2_rcbuf_incref(value);
  headers_.emplace_back(name, value);
}

// Headers that are too large get gRPC's refusal, which has the right HTTP status.
bool Http2Exchanges::WantsStream() const { return !is_grpc_ && header_bytes_ <= kMetadataBytesMax; }

void Http2Exchanges::ForgetHeaders() {
  for (const auto& [name, value] : headers_) {
    nghttp2_rcbuf_decref(name);
    nghttp2_rcbuf_decref(value);
  }
  headers_.clear();
  header_bytes_ = 0;
  is_grpc_ = false;
}

void Http2Exchanges::Start(int32_t id) {
  HttpRequest request{.is_tls = true, .common_name = std::string(connection_.common_name())};
  std::string_view target;
  for (const auto& header : headers_) {
    const std::string_view name = View(header.first);
    const std::string_view value = View(header.second);
    if (name == ":method") {
      request.method = value;
    } else if (name == ":path") {
      target = value;
    } else if (name == ":authority") {
      request.headers.emplace_back("host", value);
    } else if (std::string lower = absl::AsciiStrToLower(ToAbsl(name));
               !name.starts_with(':') && !IsAboutTheConnection(lower)) {
      request.headers.emplace_back(std::move(lower), value);
    }
  }
  std::string unused_host;
  const bool has_target = request.SetTarget(target, unused_host);
  Stream& stream = *(streams_[id] = std::make_unique<Stream>(*this, id, std::move(request)));
  stream.Start(*connection_.services().http, has_target);
}

Http2Exchanges::Stream* Http2Exchanges::Find(int32_t id) {
  const auto found = streams_.find(id);
  return found == streams_.end() ? nullptr : found->second.get();
}

void Http2Exchanges::OnData(int32_t id, std::string_view bytes) {
  if (Stream* stream = Find(id)) stream->OnData(bytes);
}

void Http2Exchanges::OnRequestEnd(int32_t id) {
  if (Stream* stream = Find(id)) stream->OnRequestEnd();
}

void Http2Exchanges::OnResponseEnd(int32_t id) {
  if (Stream* stream = Find(id)) stream->OnResponseEnd();
}

void Http2Exchanges::OnClosed(int32_t id) {
  if (Stream* stream = Find(id)) stream->OnClosed();
}

void Http2Exchanges::Settle() {
  while (!unsettled_.empty()) {
    const int32_t id = unsettled_.extract(unsettled_.begin()).value();
    Stream* stream = Find(id);
    if (stream == nullptr) continue;
    stream->Settle();
    if (stream->closed()) streams_.erase(id);
  }
}

void Http2Exchanges::EndCalls() {
  for (const auto& [id, stream] : streams_) stream->OnShutdown();
}

void Http2Exchanges::Submit() {
  for (const int32_t id : std::exchange(unwritten_, {})) {
    if (Stream* stream = Find(id)) stream->Submit();
  }
}

}  // namespace bulkhead::net
