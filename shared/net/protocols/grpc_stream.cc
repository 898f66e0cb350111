#include "shared/net/protocols/grpc_stream.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/net/grpc_wire.h"
#include "shared/net/http2_headers.h"
#include "shared/net/refusals.h"

namespace bulkhead::net {
namespace {

// A stream normally has room until it has queued kStreamQueueBytesMax. Once its connection has
// queued kConnectionQueueBytesMax, or the server is short of memory, the limit drops to
// kStreamQueueBytesMin, so that stalled streams cannot crowd out streams that are being read.
constexpr size_t kStreamQueueBytesMax = 256 << 10;
constexpr size_t kConnectionQueueBytesMax = 16 << 20;
constexpr size_t kStreamQueueBytesMin = 8 << 10;
// One DATA frame.
constexpr size_t kBriefResponseBytesMax = 16 << 10;
// A message's prefix may claim any size. So the room reserved for it is at most this, or a multiple
// of what has arrived.
constexpr size_t kReserveBytesMax = 256 << 10;
constexpr size_t kReserveGrowth = 8;
// Headers up to this size, which fits a token, are not charged: the bound on streams limits them.
constexpr size_t kOrdinaryHeaderBytes = 2 << 10;
// A refused stream and its answer, which stay for as long as the client does not read.
constexpr size_t kRefusedStreamBytes = 1 << 10;

nghttp2_nv CopiedHeader(std::string_view name, std::string_view value) {
  return MakeHeader(name, value, NGHTTP2_NV_FLAG_NO_COPY_NAME);
}

nghttp2_nv StaticHeader(std::string_view name, std::string_view value) {
  nghttp2_nv header = CopiedHeader(name, value);
  header.flags |= NGHTTP2_NV_FLAG_NO_COPY_VALUE;
  return header;
}

absl::Status UnknownPath(const MethodTable* methods, std::string_view path) {
  const size_t slash = path.rfind('/');
  if (!path.starts_with('/') || slash == 0) {
    return absl::UnimplementedError("malformed method name: " + Quote(path));
  }
  const absl::string_view service = ToAbsl(path.substr(1, slash - 1));
  if (methods != nullptr) {
    const std::string_view prefix = path.substr(0, slash + 1);
    const auto sibling = methods->lower_bound(prefix);
    if (sibling != methods->end() && sibling->first.starts_with(prefix)) {
      return absl::UnimplementedError(absl::StrCat(
          "unknown method ", ToAbsl(path.substr(slash + 1)), " for service ", service));
    }
  }
  return absl::UnimplementedError(absl::StrCat("unknown service ", service));
}

absl::Status WrongContentType(std::string_view type) {
  return absl::InvalidArgumentError("invalid gRPC request content-type " + Quote(type));
}

absl::Status WrongHttpMethod(std::string_view method) {
  return absl::InternalError("Received a HEADERS frame with :method " + Quote(method) +
                             " which should be POST");
}

absl::Status CutShort() { return absl::InternalError("unexpected EOF in a request message"); }

}  // namespace

GrpcStream::GrpcStream(StreamGroup& group, int32_t id)
    : group_(group),
      id_(id),
      input_(&group.connection.account()),
      output_(&group.connection.account()),
      charge_(&group.connection.account()) {
  group_.connection.account().OpenStream();
}

GrpcStream::~GrpcStream() {
  closed_ = finished_ = true;
  observation_.Cancel();
  handler_.reset();
  group_.connection.account().CloseStream();
  if (group_.borrower == this) group_.borrower = nullptr;
  group_.queued_bytes -= output_.size();
  for (const Header& header : metadata_) {
    nghttp2_rcbuf_decref(header.name);
    nghttp2_rcbuf_decref(header.value);
  }
}

std::optional<std::string_view> GrpcStream::Metadata(std::string_view key) const {
  for (const Header& header : metadata_) {
    if (View(header.name) == key) return View(header.value);
  }
  return std::nullopt;
}

// The request's headers.

void GrpcStream::OnHeader(nghttp2_rcbuf* name_buffer, nghttp2_rcbuf* value_buffer) {
  // Trailers mean nothing in a request.
  if (headers_ended_ || header_bytes_ > kMetadataBytesMax) return;
  const std::string_view name = View(name_buffer);
  const std::string_view value = View(value_buffer);
  header_bytes_ += name.size() + value.size() + kHeaderOverheadBytes;
  if (header_bytes_ > kOrdinaryHeaderBytes) charge_.Set(header_bytes_);
  if (header_bytes_ > kMetadataBytesMax) {
    Refuse(431, Refusal("headers",
                        absl::ResourceExhaustedError(absl::StrCat(
                            "request metadata is larger than ", kMetadataBytesMax, " bytes"))));
  } else if (name.starts_with(':')) {
    OnPseudoHeader(name, value);
  } else if (name == "content-type") {
    is_grpc_ = IsGrpcContentType(value);
    if (!is_grpc_) Refuse(415, WrongContentType(value));
  } else if (name == "grpc-timeout") {
    if (const std::optional<Duration> timeout = ParseTimeout(value)) {
      // Not from the start of the turn: a client whose own deadline is still ahead would repeat a
      // write that we ended with DEADLINE_EXCEEDED.
      deadline_ = Clock::now() + *timeout;
    } else {
      Refuse(400, absl::InternalError("malformed grpc-timeout: " + Quote(value)));
    }
  } else if (name == "grpc-encoding") {
    gzip_ = value == "gzip";
    if (gzip_ || value == "identity") return;
    Refuse(200, absl::UnimplementedError("grpc: Decompressor is not installed for grpc-encoding " +
                                         Quote(value)));
  } else if (name != "te" && name != "grpc-accept-encoding") {
    nghttp2_rcbuf_incref(name_buffer);
    nghttp2_rcbuf_incref(value_buffer);
    metadata_.push_back({name_buffer, value_buffer});
  }
}

void GrpcStream::OnPseudoHeader(std::string_view name, std::string_view value) {
  if (name == ":path") {
    OnPath(value);
  } else if (name == ":method") {
    is_post_ = value == "POST";
    if (!is_post_) Refuse(405, WrongHttpMethod(value));
  }
}

void GrpcStream::OnPath(std::string_view path) {
  const MethodTable* methods = group_.connection.services().grpc;
  if (methods != nullptr) {
    if (const auto found = methods->find(path); found != methods->end()) {
      method_ = &found->second;
      return;
    }
  }
  Refuse(200, UnknownPath(methods, path.substr(0, kQuotedBytesMax)));
}

// The first reason wins, except that not being gRPC at all beats any other.
void GrpcStream::Refuse(uint16_t http_status, const absl::Status& status) {
  if (!status_.ok() && (http_status != 415 || http_status_ == 431)) return;
  http_status_ = http_status;
  status_ = status;
}

void GrpcStream::OnHeadersEnd() {
  if (std::exchange(headers_ended_, true)) return;
  if (!is_grpc_ && http_status_ != 415) Refuse(415, WrongContentType(""));
  if (!is_post_) Refuse(405, WrongHttpMethod(""));
  if (method_ == nullptr && status_.ok()) OnPath("");
  if (deadline_ != TimePoint::max() && deadline_ <= Clock::now()) Refuse(200, DeadlinePassed());
  if (status_.ok()) status_ = account()->AdmitCall(method_->urgent);
  if (!status_.ok()) {
    charge_.Set(std::max(charge_.bytes(), kRefusedStreamBytes));
    return Finish(absl::Status(status_));
  }
  if (method_->request_stream) Start();
}

void GrpcStream::Start() {
  observation_.Start(*method_, *this);
  handler_ = method_->start(*this);
  if (handler_ == nullptr && !finished_) Finish(absl::InternalError("the method gave no answer"));
  if (handler_ != nullptr && finished_) SettleSoon();
}

// The request's messages.

void GrpcStream::OnData(std::string_view bytes) {
  if (finished_ || bytes.empty()) return;
  unacknowledged_bytes_ += bytes.size();
  quiet_ = false;
  if (group_.borrower != nullptr) group_.borrower->KeepInput();
  if (input_.empty()) {
    borrowed_ = bytes;
    group_.borrower = this;
  } else {
    BufferInput(bytes);
    if (finished_) return;
  }
  if (method_->request_stream) return Pump();
  CheckSingleMessage();
  AwaitMore();
}

void GrpcStream::KeepInput() {
  group_.borrower = nullptr;
  const std::string_view bytes = std::exchange(borrowed_, {});
  if (!finished_) BufferInput(bytes);
}

void GrpcStream::BufferInput(std::string_view bytes) {
  const std::string_view start = input_.empty() ? bytes : input_.view();
  if ((input_.empty() || !input_.Fits(bytes.size())) && start.size() >= kMessagePrefixBytes) {
    const size_t whole = std::min(kMessagePrefixBytes + MessageSize(start),
                                  std::max(kReserveBytesMax, kReserveGrowth * input_.size()));
    input_.Reserve(std::max(whole, input_.size() + bytes.size()) - input_.size());
  }
  input_.Append(bytes);
  if (input_.charged() && !account()->HasShare()) RefuseInput(Account::OutOfMemory());
}

void GrpcStream::RefuseInput(const absl::Status& status) {
  Finish(status);
  input_.Clear();
}

bool GrpcStream::CheckHalfSent() {
  if (finished_ || request_ended_) return false;
  if (headers_ended_ && method_->request_stream) {
    if (input_.empty()) return false;
    // We are not reading, so the client is not to blame.
    if (paused_ || Link<PostponedTag>::is_linked()) quiet_ = false;
  }
  if (!std::exchange(quiet_, true)) return true;
  RefuseInput(HalfSent());
  // No other frame may come between those of a header block.
  if (!headers_ended_) group_.connection.Close();
  return false;
}

void GrpcStream::ConsumeInput(size_t size) {
  if (borrowed_.empty()) return input_.Consume(size);
  borrowed_.remove_prefix(size);
}

bool GrpcStream::AcceptPrefix(std::string_view prefix) {
  const size_t bytes_max = group_.connection.options().message_bytes_max;
  const auto format = static_cast<uint8_t>(prefix[0]);
  if (MessageSize(prefix) > bytes_max) {
    Finish(MessageTooLarge(MessageSize(prefix), bytes_max));
  } else if (format > 1) {
    Finish(absl::InternalError(absl::StrCat("grpc: received unexpected payload format ", format)));
  } else if (format == 1 && !gzip_) {
    Finish(absl::InternalError("grpc: compressed flag set with identity or empty encoding"));
  }
  return !finished_;
}

void GrpcStream::CheckSingleMessage() {
  const std::string_view bytes = input();
  if (bytes.size() < kMessagePrefixBytes || !AcceptPrefix(bytes)) return;
  if (bytes.size() <= kMessagePrefixBytes + MessageSize(bytes)) return;
  Finish(absl::InternalError(
      "cardinality violation: received multiple request messages for non-client-streaming RPC"));
}

void GrpcStream::OnRequestEnd() {
  request_ended_ = true;
  if (finished_) return;
  // A call with one message starts only now, so that a bad request has no effect.
  if (!method_->request_stream) {
    const std::string_view bytes = input();
    if (bytes.empty()) {
      return Finish(absl::InternalError(
          "cardinality violation: received no request message from non-client-streaming RPC"));
    }
    if (bytes.size() < kMessagePrefixBytes ||
        bytes.size() < kMessagePrefixBytes + MessageSize(bytes)) {
      return Finish(CutShort());
    }
    Start();
  }
  Pump();
}

void GrpcStream::Pump() {
  while (!finished_ && !paused_) {
    const std::string_view bytes = input();
    if (bytes.size() < kMessagePrefixBytes || !AcceptPrefix(bytes)) break;
    const size_t size = kMessagePrefixBytes + MessageSize(bytes);
    if (bytes.size() < size) break;
    // An uncompressed unary message is exempt: its cost was counted when its stream opened.
    if (group_.budget.spent() && (method_->request_stream || bytes[0] != 0)) {
      group_.postponed.Add(*this);
      group_.connection.WriteSoon();  // Which also reconsiders whether to read.
      if (!group_.next_turn.running()) group_.next_turn.StartAfter({});
      return;
    }
    Deliver(bytes.substr(0, size));
    ConsumeInput(size);
  }
  if (finished_ || paused_) return;
  if (!request_ended_) return AwaitMore();
  if (!input().empty()) return Finish(CutShort());
  if (!std::exchange(half_close_delivered_, true)) handler_->OnHalfClose();
}

void GrpcStream::Deliver(std::string_view prefixed) {
  const std::string_view message = prefixed.substr(kMessagePrefixBytes);
  group_.budget.Spend(TurnBudget::kMessageCost);
  if (prefixed[0] == 0) return observation_.Deliver(*handler_, message);
  const size_t bytes_max = group_.connection.options().message_bytes_max;
  const auto plain = Gunzip(message, bytes_max);
  group_.budget.Spend(TurnBudget::kGzipCost + (plain.ok() ? plain->size() : bytes_max));
  if (!plain.ok()) return Finish(plain.status());
  observation_.Deliver(*handler_, *plain);
}

// The window reopens only when no whole message is waiting, so a stream holds at most one window
// and one message.
void GrpcStream::AwaitMore() {
  if (finished_ || unacknowledged_bytes_ < group_.connection.options().stream_window_bytes / 8) {
    return;
  }
  nghttp2_session_consume_stream(group_.h2, id_, std::exchange(unacknowledged_bytes_, 0));
  group_.connection.WriteSoon();
}

void GrpcStream::PauseReading(bool paused) {
  if (std::exchange(paused_, paused) && !paused && !finished_) SettleSoon();
}

// The response.

void GrpcStream::Write(std::initializer_list<std::string_view> parts) {
  if (finished_) return;
  size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  if (!account()->Affords(size)) return Finish(Account::OutOfMemory());
  output_.Reserve(kMessagePrefixBytes + size);
  BeginMessage(size);
  if (finished_) return;
  owed_bytes_ = 0;
  for (const std::string_view part : parts) {
    observation_.Show(part);
    Queue(part);
  }
}

void GrpcStream::BeginMessage(size_t size) {
  if (finished_) return;
  CHECK(owed_bytes_ == 0);
  if (size > UINT32_MAX) {
    return Finish(
        absl::ResourceExhaustedError(absl::StrCat("grpc: message too large (", size, " bytes)")));
  }
  observation_.Sent(size);
  const auto prefix = MessagePrefix(size);
  Queue({prefix.data(), prefix.size()});
  message_bytes_ = kMessagePrefixBytes + size;
  owed_bytes_ = size;
}

void GrpcStream::WritePart(std::string_view bytes) {
  if (finished_) return;
  CHECK(bytes.size() <= owed_bytes_);
  if (!account()->Affords(bytes.size())) return Finish(Account::OutOfMemory());
  owed_bytes_ -= bytes.size();
  observation_.Show(bytes);
  Queue(bytes);
}

void GrpcStream::Queue(std::string_view bytes) {
  output_.Append(bytes);
  group_.queued_bytes += bytes.size();
  WriteSoon();
}

bool GrpcStream::IsUnder(size_t share) const {
  const bool crowded = group_.queued_bytes >= kConnectionQueueBytesMax || account()->crowded();
  return output_.size() < (crowded ? kStreamQueueBytesMin : kStreamQueueBytesMax) / share;
}

bool GrpcStream::HasRoom() {
  if (!finished_ && IsUnder(1)) return true;
  wants_room_ = true;
  return false;
}

void GrpcStream::Finish(const absl::Status& status) {
  if (std::exchange(finished_, true)) return;
  const bool cut_short = owed_bytes_ > 0 && status.ok();
  status_ = cut_short ? absl::InternalError("the response ended inside a message") : status;
  observation_.End(status_);
  if (owed_bytes_ > 0) AbandonMessage();
  if (handler_ != nullptr) SettleSoon();
  WriteSoon();
}

// Ends a call in the middle of a message. Clients treat trailers after half a message as a protocol
// error, whatever the status, so the stream is reset if any of the message has been sent.
void GrpcStream::AbandonMessage() {
  const size_t written = message_bytes_ - std::exchange(owed_bytes_, 0);
  if (written <= output_.size()) {
    // None of it has left, so the status can take its place.
    output_.Retract(written);
    group_.queued_bytes -= written;
  } else if (absl::IsDeadlineExceeded(status_) || absl::IsCancelled(status_)) {
    Reset(NGHTTP2_CANCEL);
  } else {
    // Never REFUSED_STREAM, though clients read it as UNAVAILABLE: it says that nothing was done.
    Reset(absl::IsResourceExhausted(status_) ? NGHTTP2_ENHANCE_YOUR_CALM : NGHTTP2_INTERNAL_ERROR);
  }
}

void GrpcStream::Reset(uint32_t error_code) {
  if (std::exchange(response_, Response::kEnded) == Response::kEnded) return;
  nghttp2_submit_rst_stream(group_.h2, NGHTTP2_FLAG_NONE, id_, error_code);
  group_.connection.WriteSoon();
}

void GrpcStream::OnDeadline() {
  if (closed_) return;
  Finish(DeadlinePassed());
  // The status would wait behind messages that the client is not reading.
  if (!output_.empty()) Reset(NGHTTP2_CANCEL);
}

void GrpcStream::Submit() {
  if (closed_) return;
  const bool brief = finished_ && output_.size() <= kBriefResponseBytesMax;
  if (!brief && !std::exchange(takes_turns_, true)) TakeTurns(group_.h2, id_);
  if (response_ == Response::kStarved) {
    response_ = Response::kSending;
    nghttp2_session_resume_data(group_.h2, id_);
  } else if (response_ == Response::kNotBegun && output_.empty()) {
    SubmitStatus(/*with_headers=*/true);
  } else if (response_ == Response::kNotBegun) {
    response_ = Response::kSending;
    const std::array headers = {StaticHeader(":status", "200"),
                                StaticHeader("content-type", "application/grpc")};
    const nghttp2_data_provider body{.source = {.ptr = this}, .read_callback = SizeDataFrame};
    nghttp2_submit_response(group_.h2, id_, headers.data(), headers.size(), &body);
  }
}

void GrpcStream::SubmitStatus(bool with_headers) {
  response_ = Response::kEnded;
  if (status_.ok() && !with_headers) {
    const nghttp2_nv trailer = StaticHeader("grpc-status", "0");
    nghttp2_submit_trailer(group_.h2, id_, &trailer, 1);
    return;
  }
  const std::string http_status = std::to_string(http_status_);
  const std::string code = std::to_string(status_.raw_code());
  const std::string message = EncodeStatusMessage(ToStd(status_.message()));
  const std::array headers = {
      CopiedHeader(":status", http_status), StaticHeader("content-type", "application/grpc"),
      StaticHeader("grpc-accept-encoding", "gzip"), CopiedHeader("grpc-status", code),
      CopiedHeader("grpc-message", message)};
  constexpr size_t kTrailers = 2;
  if (with_headers) {
    nghttp2_submit_response(group_.h2, id_, headers.data(), headers.size(), nullptr);
  } else {
    nghttp2_submit_trailer(group_.h2, id_, &headers[headers.size() - kTrailers], kTrailers);
  }
}

ssize_t GrpcStream::SizeDataFrame(nghttp2_session* /*h2*/, int32_t /*id*/, uint8_t* /*buffer*/,
                                  size_t size_max, uint32_t* flags, nghttp2_data_source* source,
                                  void* /*user_data*/) {
  GrpcStream& stream = *static_cast<GrpcStream*>(source->ptr);
  const size_t size = std::min(size_max, stream.output_.size());
  *flags = NGHTTP2_DATA_FLAG_NO_COPY;
  if (stream.finished_ && size == stream.output_.size()) {
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    stream.SubmitStatus(/*with_headers=*/false);
  } else if (size == 0) {
    stream.response_ = Response::kStarved;
    return NGHTTP2_ERR_DEFERRED;
  }
  return static_cast<ssize_t>(size);
}

void GrpcStream::TakeOutput(size_t size, std::string& out) {
  out.append(output_.view().substr(0, size));
  output_.Consume(size);
  group_.queued_bytes -= size;
  if (wants_room_ && !finished_ && IsUnder(2)) SettleSoon();
}

void GrpcStream::OnResponseEnd() {
  if (request_ended_) return;
  nghttp2_submit_rst_stream(group_.h2, NGHTTP2_FLAG_NONE, id_, NGHTTP2_NO_ERROR);
}

void GrpcStream::OnClosed() {
  closed_ = finished_ = true;
  if (handler_ != nullptr) SettleSoon();
}

void GrpcStream::Settle() {
  if (!finished_) Pump();
  if (!finished_ && wants_room_ && IsUnder(1)) {
    wants_room_ = false;
    handler_->OnRoom();
  }
  if (!finished_) return;
  observation_.Cancel();
  handler_.reset();
  input_.Clear();
}

void GrpcStream::SettleSoon() {
  group_.unsettled.Add(*this);
  group_.connection.SettleSoon();
}

void GrpcStream::WriteSoon() {
  group_.unwritten.Add(*this);
  group_.connection.WriteSoon();
}

}  // namespace bulkhead::net
