#include "daemons/raft/dial/client_call.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <utility>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/net/grpc_wire.h"
#include "shared/net/http.h"
#include "shared/net/http2_headers.h"

namespace bulkhead::raft {
namespace {

constexpr size_t kFrameHeaderBytes = 9;
// One system call carries about this much.
constexpr size_t kWriteBytes = 256 << 10;
constexpr size_t kAnswerBytesMax = 4 << 20;
// A larger buffer is not kept for the next message.
constexpr size_t kKeptBytesMax = 2 << 20;
constexpr char kTlsAlertRecord = 0x15;

std::string_view View(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

absl::Status Unavailable(const auto&... parts) {
  return absl::UnavailableError(absl::StrCat(parts...));
}

}  // namespace

struct ClientCall::Callbacks {
  static ClientCall& Of(void* call) { return *static_cast<ClientCall*>(call); }

  static ssize_t Send(nghttp2_session* /*session*/, const uint8_t* bytes, size_t size,
                      int /*flags*/, void* call) {
    Of(call).frames_->append(View(bytes, size));
    return static_cast<ssize_t>(size);
  }

  static ssize_t MeasureData(nghttp2_session* /*session*/, int32_t /*stream*/, uint8_t* /*buffer*/,
                             size_t room, uint32_t* flags, nghttp2_data_source* /*source*/,
                             void* call) {
    const size_t left = Of(call).unframed_bytes_;
    if (left == 0) return NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    return static_cast<ssize_t>(std::min(room, left));
  }

  // Without this, nghttp2 makes frames of 16 KiB whatever the server allows.
  static ssize_t ChooseFrameSize(nghttp2_session* /*session*/, uint8_t /*type*/, int32_t /*stream*/,
                                 int32_t /*window*/, int32_t /*stream_window*/,
                                 uint32_t /*frame_bytes_max*/, void* call) {
    return static_cast<ssize_t>(std::clamp<size_t>(Of(call).unframed_bytes_, 1, kWriteBytes));
  }

  static int SendData(nghttp2_session* /*session*/, nghttp2_frame* /*frame*/, const uint8_t* header,
                      size_t size, nghttp2_data_source* /*source*/, void* call) {
    std::string& frames = *Of(call).frames_;
    frames.append(View(header, kFrameHeaderBytes));
    Of(call).AppendData(size);
    return frames.size() < kWriteBytes ? 0 : NGHTTP2_ERR_PAUSE;
  }

  static int OnHeader(nghttp2_session* /*session*/, const nghttp2_frame* /*frame*/,
                      const uint8_t* name, size_t name_size, const uint8_t* value,
                      size_t value_size, uint8_t /*flags*/, void* call) {
    Of(call).OnHeader(View(name, name_size), View(value, value_size));
    return 0;
  }

  static int OnData(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t /*stream*/,
                    const uint8_t* bytes, size_t size, void* call) {
    Of(call).OnData(View(bytes, size));
    return 0;
  }

  static int OnFrame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* pointer) {
    ClientCall& call = Of(pointer);
    const uint8_t type = frame->hd.type;
    if (type == NGHTTP2_HEADERS || type == NGHTTP2_DATA) {
      const bool is_last = (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
      if (is_last || call.http_status_ != "200") call.End(call.Verdict());
    } else if (type == NGHTTP2_GOAWAY && frame->goaway.last_stream_id < call.stream_id_) {
      call.End(
          Unavailable("the server turned the connection away: ",
                      net::Quote(View(frame->goaway.opaque_data, frame->goaway.opaque_data_len))));
    }
    return 0;
  }

  static int OnStreamClosed(nghttp2_session* /*session*/, int32_t /*stream*/, uint32_t error,
                            void* call) {
    Of(call).End(Unavailable("the call was reset with ", nghttp2_http2_strerror(error)));
    return 0;
  }

  static nghttp2_session* NewSession(ClientCall* call) {
    nghttp2_session_callbacks* callbacks = nullptr;
    CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    nghttp2_session_callbacks_set_send_callback(callbacks, Send);
    nghttp2_session_callbacks_set_data_source_read_length_callback(callbacks, ChooseFrameSize);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, SendData);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, OnHeader);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, OnData);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, OnFrame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, OnStreamClosed);
    nghttp2_session* session = nullptr;
    CHECK(nghttp2_session_client_new(&session, callbacks, call) == 0);
    nghttp2_session_callbacks_del(callbacks);
    return session;
  }
};

ClientCall::ClientCall(EventLoop& loop, net::Resolver& resolver, const Url& url,
                       const CallOptions& options, std::string_view method, std::string first)
    : loop_(loop),
      answer_timeout_(options.connect.timeout),
      keepalive_interval_(options.keepalive_interval),
      keepalive_timeout_(options.keepalive_timeout),
      socket_(loop, resolver, url, options.connect, options.tls, options.keepalive_timeout, *this),
      session_(Callbacks::NewSession(this)),
      message_(std::move(first)),
      unframed_bytes_(net::kMessagePrefixBytes + message_.size()) {
  const nghttp2_settings_entry no_push{NGHTTP2_SETTINGS_ENABLE_PUSH, 0};
  CHECK(nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, &no_push, 1) == 0);
  const std::string authority = net::Authority(url);
  const std::array headers = {
      net::MakeHeader(":method", "POST", 0),
      net::MakeHeader(":scheme", options.tls == nullptr ? "http" : "https", 0),
      net::MakeHeader(":path", method, 0),
      net::MakeHeader(":authority", authority, 0),
      net::MakeHeader("content-type", "application/grpc", 0),
      net::MakeHeader("te", "trailers", 0),
  };
  const nghttp2_data_provider body{.read_callback = Callbacks::MeasureData};
  stream_id_ =
      nghttp2_submit_request(session_, nullptr, headers.data(), headers.size(), &body, nullptr);
  CHECK(stream_id_ > 0);
}

ClientCall::~ClientCall() { nghttp2_session_del(session_); }

absl::Status ClientCall::Problem() const {
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(socket_.Problem());
  return Unavailable("connected, but the server does not answer");
}

void ClientCall::Write(std::string& message) {
  message_.swap(message);
  unframed_bytes_ = net::kMessagePrefixBytes + message_.size();
  nghttp2_session_resume_data(session_, stream_id_);
  OnWritable();
}

void ClientCall::OnConnected() { timer_.StartAfter(answer_timeout_); }

void ClientCall::OnWritable() {
  thread_local std::string frames;
  frames_ = &frames;
  for (bool more = true; more && socket_.writable();) {
    frames.clear();
    if (const int error = nghttp2_session_send(session_); error != 0) {
      return End(Unavailable("HTTP/2 failed: ", nghttp2_strerror(error)));
    }
    more = frames.size() >= kWriteBytes;
    if (!frames.empty() && !ended()) socket_.Write(frames);
  }
  if (nghttp2_session_want_read(session_) == 0) {
    End(Unavailable("the server does not speak HTTP/2 properly"));
  }
}

// Adds the next bytes of the prefix and the message to the frames.
void ClientCall::AppendData(size_t size) {
  size_t offset = net::kMessagePrefixBytes + message_.size() - unframed_bytes_;
  unframed_bytes_ -= size;
  if (offset < net::kMessagePrefixBytes) {
    const size_t count = std::min(size, net::kMessagePrefixBytes - offset);
    frames_->append(net::MessagePrefix(message_.size()).data() + offset, count);
    size -= count;
    offset = net::kMessagePrefixBytes;
  }
  frames_->append(message_, offset - net::kMessagePrefixBytes, size);
  if (unframed_bytes_ > 0) return;
  message_.clear();
  if (message_.capacity() > kKeptBytesMax) message_.shrink_to_fit();
}

void ClientCall::OnBytes(std::string_view bytes) {
  if (!heard_ && bytes.starts_with("HTTP/")) {
    return End(Unavailable("the server answers in HTTP/1, and does not serve gRPC"));
  }
  if (!heard_ && bytes.starts_with(kTlsAlertRecord)) {
    return End(Unavailable("the server speaks TLS, but the URL's scheme has none"));
  }
  heard_ = true;
  const ssize_t result = nghttp2_session_mem_recv(
      session_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (result < 0) End(Unavailable("HTTP/2 failed: ", nghttp2_strerror(static_cast<int>(result))));
  if (answer_ && !ended()) {
    pinged_ = false;
    timer_.StartAfter(keepalive_interval_);
  }
}

void ClientCall::OnHeader(std::string_view name, std::string_view value) {
  if (name == ":status") http_status_ = value;
  if (name == "grpc-status") grpc_status_ = value;
  if (name == "grpc-message") grpc_message_ = value;
}

void ClientCall::OnData(std::string_view bytes) {
  if (answer_ || ended()) return;
  partial_answer_.append(bytes);
  if (partial_answer_.size() < net::kMessagePrefixBytes) return;
  const size_t size = net::MessageSize(partial_answer_);
  if (partial_answer_.front() != 0 || size > kAnswerBytesMax) {
    return End(Unavailable("the server's answer is too large, compressed or not gRPC"));
  }
  if (partial_answer_.size() < net::kMessagePrefixBytes + size) return;
  answer_ = std::exchange(partial_answer_, {}).substr(net::kMessagePrefixBytes, size);
}

// The error that a finished call's headers and trailers amount to.
absl::Status ClientCall::Verdict() const {
  int code = 0;
  if (!absl::SimpleAtoi(grpc_status_, &code)) {
    return Unavailable("the server answers with HTTP status ", http_status_, ", and not in gRPC");
  }
  if (code == 0) return Unavailable("the server ended the call");
  return {static_cast<absl::StatusCode>(code), net::PercentDecode(grpc_message_)};
}

void ClientCall::OnTimer() {
  if (!answer_) return End(Problem());
  if (std::exchange(pinged_, true)) return End(Unavailable("the server does not answer pings"));
  timer_.StartAfter(keepalive_timeout_);
  nghttp2_submit_ping(session_, NGHTTP2_FLAG_NONE, nullptr);
  OnWritable();
}

void ClientCall::End(const absl::Status& status) {
  if (ended()) return;
  status_ = status;
  socket_.Close();
  timer_.Cancel();
  loop_.StayAwake();  // The owner may already have polled in this turn.
}

}  // namespace bulkhead::raft
