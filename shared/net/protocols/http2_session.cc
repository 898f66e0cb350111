#include "shared/net/protocols/http2_session.h"

#include <nghttp2/nghttp2.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "shared/base/check.h"
#include "shared/net/grpc_wire.h"
#include "shared/net/http2_headers.h"
#include "shared/net/protocols/grpc_stream.h"
#include "shared/net/protocols/http2_exchanges.h"
#include "shared/net/protocols/idle_reset_filter.h"

namespace bulkhead::net {
namespace {

constexpr size_t kFrameHeaderBytes = 9;
// Large frames let a large message lie whole in the read buffer.
constexpr uint32_t kFrameBytesMax = 256 << 10;
// Streams have their own windows, so the connection's is replenished on receipt and bounds nothing.
constexpr int32_t kConnectionWindowBytes = 64 << 20;
// How much a client may send while it reads nothing, before we stop reading too.
constexpr size_t kBlockedInputBytesMax = 1 << 20;
// Enough acknowledgements for a read buffer full of pings. A client that lets more pile up is cut.
constexpr size_t kAcknowledgementsMax = 16 << 10;
// About what nghttp2 keeps for a frame that waits to be sent.
constexpr size_t kQueuedFrameBytes = 256;
// After a scan for expired deadlines, the next scan waits this long for each stream, so that
// scanning never takes more than a small part of the time.
constexpr Duration kDeadlineSlackPerStream = std::chrono::microseconds(1);
constexpr int kEarlyPingsMax = 2;
// How long we wait to learn that a client has seen the first GOAWAY.
constexpr Duration kGoawayRoundTripMax = std::chrono::seconds(1);
constexpr std::array<uint8_t, 8> kDrainPing = {'d', 'r', 'a', 'i', 'n', 'i', 'n', 'g'};
// grpc-go estimates bandwidth by sending this ping for every message that it receives, unless the
// previous ping is unanswered. On a busy connection we answer late to get fewer pings, but not so
// late that the estimate inflates the client's window.
constexpr std::array<uint8_t, 8> kBandwidthPing = {2, 4, 16, 16, 9, 14, 7, 7};
constexpr Duration kPongDelayMax = std::chrono::milliseconds(50);
constexpr size_t kPongDelayBytesMax = 128 << 10;

class Http2Session final : public Session {
 public:
  explicit Http2Session(Connection& connection);
  ~Http2Session() override;

  bool WantsInput() const override;
  void OnInput(std::string_view bytes) override;
  void OnInputEnd() override;
  void Settle() override;
  bool Produce(std::string& out) override;
  void Drain() override;
  void EndCalls() override;

 private:
  enum class Goaway : uint8_t { kNone, kAnnounced, kFinal };

  static Http2Session& Self(void* user_data) { return *static_cast<Http2Session*>(user_data); }
  static const nghttp2_session_callbacks* Callbacks();
  static void SetReceiveCallbacks(nghttp2_session_callbacks* callbacks);
  static void SetSendCallbacks(nghttp2_session_callbacks* callbacks);
  static const nghttp2_option* Options();

  void SubmitSettings();
  // Returns how many of the bytes it had the budget for.
  size_t Receive(std::string_view bytes);
  void OnNextTurn();
  void WatchHalfSent();
  void CheckHalfSent();
  int OnHeader(int32_t id, nghttp2_rcbuf* name, nghttp2_rcbuf* value);
  GrpcStream* Find(int32_t id);
  void OnStreamOpen(int32_t id);
  void OnData(int32_t id, std::string_view bytes);
  void OnFrame(const nghttp2_frame& frame);
  void OnStreamFrame(const nghttp2_frame_hd& frame);
  void DivertPlainHttp(int32_t id);
  void OnFrameSent(const nghttp2_frame& frame);
  void OnStreamClose(int32_t id);

  void WatchDeadline(GrpcStream& stream);
  void ExpireDeadlines();
  void AnswerPing(const uint8_t* data);
  void ReleasePong();
  void Pong(const uint8_t* data);
  void OnPing();
  void CheckAlive();
  void SayLastGoaway();

  Connection& connection_;
  Timer next_turn_;
  StreamGroup group_;
  std::unique_ptr<Http2Exchanges> exchanges_;  // Under TLS.
  // The stream found last, since its frames and headers come together.
  int32_t recent_id_ = 0;
  GrpcStream* recent_ = nullptr;
  std::string* out_ = nullptr;  // During Produce.
  size_t unacknowledged_bytes_ = 0;
  size_t blocked_input_bytes_ = 0;
  bool input_ended_ = false;
  bool interrupted_ = false;  // nghttp2 is to go on with `unread_` in the next turn.
  ByteQueue unread_;
  IdleResetFilter idle_resets_;
  Charge queued_frames_;
  Timer half_sent_timer_;

  // One timer serves every stream, and is left running when they end early.
  Timer deadline_timer_;
  TimePoint next_deadline_ = TimePoint::max();
  TimePoint next_deadline_min_;

  Timer keepalive_timer_;
  TimePoint last_input_;
  bool awaiting_pong_ = false;

  TimePoint last_ping_ = TimePoint::min();
  int early_pings_ = 0;
  bool traffic_since_ping_ = false;
  Timer pong_timer_;
  bool pong_held_ = false;
  TimePoint last_pong_ = TimePoint::min();
  size_t bytes_since_ping_ = 0;

  Goaway goaway_ = Goaway::kNone;
  Timer goaway_timer_;
};

Http2Session::Http2Session(Connection& connection)
    : connection_(connection),
      next_turn_(connection.loop(), [this] { OnNextTurn(); }),
      group_{.connection = connection,
             .budget = {connection.loop(), connection.options().turn_work_max},
             .next_turn = next_turn_},
      unread_(&connection.account()),
      queued_frames_(&connection.account()),
      half_sent_timer_(connection.loop(), [this] { CheckHalfSent(); }),
      deadline_timer_(connection.loop(), [this] { ExpireDeadlines(); }),
      keepalive_timer_(connection.loop(), [this] { CheckAlive(); }),
      pong_timer_(connection.loop(),
                  [this] {
                    ReleasePong();
                    connection_.WriteSoon();
                  }),
      goaway_timer_(connection.loop(), [this] { SayLastGoaway(); }) {
  CHECK(nghttp2_session_server_new2(&group_.h2, Callbacks(), this, Options()) == 0);
  if (connection.is_tls() && connection.services().http != nullptr) {
    exchanges_ = std::make_unique<Http2Exchanges>(connection, group_.h2);
  }
  SubmitSettings();
  const ServerOptions& options = connection.options();
  if (options.keepalive_interval > Duration::zero() &&
      options.keepalive_timeout > Duration::zero()) {
    keepalive_timer_.StartAfter(options.keepalive_interval);
  }
}

Http2Session::~Http2Session() {
  group_.open.clear_and_dispose(std::default_delete<GrpcStream>());
  exchanges_.reset();
  nghttp2_session_del(group_.h2);
}

const nghttp2_option* Http2Session::Options() {
  static const nghttp2_option* const kOptions = [] {
    nghttp2_option* options = nullptr;
    CHECK(nghttp2_option_new(&options) == 0);
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_auto_ping_ack(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    // A stream checks the few headers that gRPC needs. HTTP's own rules would refuse the socket
    // paths that some clients send as their authority.
    nghttp2_option_set_no_http_messaging(options, 1);
    nghttp2_option_set_max_outbound_ack(options, kAcknowledgementsMax);
    // Cancelling thousands of watches at once is ordinary, and must not cost the connection.
    nghttp2_option_set_stream_reset_rate_limit(options, UINT32_MAX, UINT32_MAX);
    return options;
  }();
  return kOptions;
}

const nghttp2_session_callbacks* Http2Session::Callbacks() {
  static const nghttp2_session_callbacks* const kCallbacks = [] {
    nghttp2_session_callbacks* callbacks = nullptr;
    CHECK(nghttp2_session_callbacks_new(&callbacks) == 0);
    SetReceiveCallbacks(callbacks);
    SetSendCallbacks(callbacks);
    return callbacks;
  }();
  return kCallbacks;
}

void Http2Session::SetReceiveCallbacks(nghttp2_session_callbacks* callbacks) {
  nghttp2_session_callbacks_set_on_begin_headers_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
        if (frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
          Self(self).OnStreamOpen(frame->hd.stream_id);
        }
        return 0;
      });
  nghttp2_session_callbacks_set_on_header_callback2(
      callbacks,
      [](nghttp2_session*, const nghttp2_frame* frame, nghttp2_rcbuf* name, nghttp2_rcbuf* value,
         uint8_t, void* self) { return Self(self).OnHeader(frame->hd.stream_id, name, value); });
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(
      callbacks,
      [](nghttp2_session*, uint8_t, int32_t id, const uint8_t* data, size_t size, void* self) {
        Self(self).OnData(id, {reinterpret_cast<const char*>(data), size});
        return 0;
      });
  nghttp2_session_callbacks_set_on_frame_recv_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
        Self(self).OnFrame(*frame);
        return 0;
      });
  nghttp2_session_callbacks_set_on_stream_close_callback(
      callbacks, [](nghttp2_session*, int32_t id, uint32_t, void* self) {
        Self(self).OnStreamClose(id);
        return 0;
      });
}

void Http2Session::SetSendCallbacks(nghttp2_session_callbacks* callbacks) {
  nghttp2_session_callbacks_set_send_data_callback(
      callbacks, [](nghttp2_session*, nghttp2_frame*, const uint8_t* frame_header, size_t size,
                    nghttp2_data_source* source, void* self) {
        std::string& out = *Self(self).out_;
        out.append(reinterpret_cast<const char*>(frame_header), kFrameHeaderBytes);
        static_cast<GrpcStream*>(source->ptr)->TakeOutput(size, out);
        Self(self).traffic_since_ping_ = true;
        Self(self).bytes_since_ping_ += size;
        if (Self(self).bytes_since_ping_ >= kPongDelayBytesMax) Self(self).ReleasePong();
        return out.size() < kTurnOutputBytesMax ? 0 : static_cast<int>(NGHTTP2_ERR_PAUSE);
      });
  nghttp2_session_callbacks_set_on_frame_send_callback(
      callbacks, [](nghttp2_session*, const nghttp2_frame* frame, void* self) {
        Self(self).OnFrameSent(*frame);
        return 0;
      });
}

void Http2Session::SubmitSettings() {
  const ServerOptions& options = connection_.options();
  const std::array<nghttp2_settings_entry, 4> settings = {{
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE,
       std::clamp<uint32_t>(options.stream_window_bytes, 1, NGHTTP2_MAX_WINDOW_SIZE)},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kFrameBytesMax},
      // Spares nghttp2 its tree of stream priorities.
      {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
      {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, options.concurrent_streams_max},
  }};
  const bool unlimited =
      options.concurrent_streams_max == 0 || options.concurrent_streams_max > INT32_MAX;
  CHECK(nghttp2_submit_settings(group_.h2, NGHTTP2_FLAG_NONE, settings.data(),
                                settings.size() - (unlimited ? 1 : 0)) == 0);
  CHECK(nghttp2_session_set_local_window_size(group_.h2, NGHTTP2_FLAG_NONE, 0,
                                              kConnectionWindowBytes) == 0);
}

bool Http2Session::WantsInput() const {
  if (interrupted_ || !group_.postponed.empty()) return false;
  return blocked_input_bytes_ == 0 ||
         (blocked_input_bytes_ < kBlockedInputBytesMax && connection_.account().HasShare());
}

void Http2Session::OnInput(std::string_view bytes) {
  last_input_ = connection_.loop().now();
  awaiting_pong_ = false;
  if (connection_.blocked()) blocked_input_bytes_ += bytes.size();
  idle_resets_.Feed(bytes, [this](std::string_view piece) {
    if (!connection_.is_open()) return;
    if (!interrupted_) piece.remove_prefix(Receive(piece));
    unread_.Append(piece);
  });
}

size_t Http2Session::Receive(std::string_view bytes) {
  interrupted_ = false;
  const ssize_t result = nghttp2_session_mem_recv(
      group_.h2, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (group_.borrower != nullptr) group_.borrower->KeepInput();
  if (result < 0) connection_.Close();
  if (connection_.blocked()) {
    queued_frames_.Set(kQueuedFrameBytes * nghttp2_session_get_outbound_queue_size(group_.h2));
  }
  if (unacknowledged_bytes_ >= kConnectionWindowBytes / 16) {
    nghttp2_session_consume_connection(group_.h2, std::exchange(unacknowledged_bytes_, 0));
  }
  if (!half_sent_timer_.running() && !group_.open.empty()) WatchHalfSent();
  return interrupted_ && result >= 0 ? result : bytes.size();
}

int Http2Session::OnHeader(int32_t id, nghttp2_rcbuf* name, nghttp2_rcbuf* value) {
  if (GrpcStream* stream = Find(id)) {
    stream->OnHeader(name, value);
    if (exchanges_) exchanges_->OnHeader(name, value);
  }
  group_.budget.Spend(kHeaderOverheadBytes + View(name).size() + View(value).size());
  if (!group_.budget.spent()) return 0;
  interrupted_ = true;
  next_turn_.StartAfter({});
  return NGHTTP2_ERR_PAUSE;
}

void Http2Session::OnNextTurn() {
  // A stream with more input goes to the back of the list, so the streams take turns.
  while (!group_.budget.spent() && !group_.postponed.empty()) group_.postponed.Take()->Pump();
  if (interrupted_ && connection_.is_open()) unread_.Consume(Receive(unread_.view()));
  if (!group_.postponed.empty()) next_turn_.StartAfter({});
  connection_.WriteSoon();
}

void Http2Session::WatchHalfSent() {
  half_sent_timer_.StartAfter(connection_.options().half_sent_timeout);
}

void Http2Session::CheckHalfSent() {
  bool awaited = false;
  for (GrpcStream& stream : group_.open) awaited |= stream.CheckHalfSent();
  if (awaited) WatchHalfSent();
}

// No HTTP/2 client can carry on without sending, so what is ready now is all that it gets.
void Http2Session::OnInputEnd() {
  input_ended_ = true;
  if (connection_.blocked()) connection_.Close();
}

GrpcStream* Http2Session::Find(int32_t id) {
  if (id != recent_id_) {
    recent_id_ = id;
    recent_ = static_cast<GrpcStream*>(nghttp2_session_get_stream_user_data(group_.h2, id));
  }
  return recent_;
}

void Http2Session::OnStreamOpen(int32_t id) {
  if (exchanges_) exchanges_->ForgetHeaders();
  recent_id_ = id;
  group_.budget.Spend(TurnBudget::kCallCost);
  recent_ = new GrpcStream(group_, id);
  group_.open.Add(*recent_);
  nghttp2_session_set_stream_user_data(group_.h2, id, recent_);
}

void Http2Session::OnData(int32_t id, std::string_view bytes) {
  unacknowledged_bytes_ += bytes.size();
  if (GrpcStream* stream = Find(id)) return stream->OnData(bytes);
  if (exchanges_) exchanges_->OnData(id, bytes);
}

void Http2Session::OnFrame(const nghttp2_frame& frame) {
  const bool is_ack = (frame.hd.flags & NGHTTP2_FLAG_ACK) != 0;
  if (frame.hd.type == NGHTTP2_DATA || frame.hd.type == NGHTTP2_HEADERS) {
    if (exchanges_ && frame.hd.type == NGHTTP2_HEADERS &&
        frame.headers.cat == NGHTTP2_HCAT_REQUEST) {
      DivertPlainHttp(frame.hd.stream_id);
    }
    OnStreamFrame(frame.hd);
  } else if (frame.hd.type == NGHTTP2_SETTINGS) {
    connection_.EndHandshake();
  } else if (frame.hd.type == NGHTTP2_PING && !is_ack) {
    AnswerPing(frame.ping.opaque_data);
    OnPing();
  } else if (frame.hd.type == NGHTTP2_PING && goaway_ == Goaway::kAnnounced &&
             std::memcmp(frame.ping.opaque_data, kDrainPing.data(), kDrainPing.size()) == 0) {
    SayLastGoaway();
  }
}

// Every stream begins as gRPC, which nearly all are.
void Http2Session::DivertPlainHttp(int32_t id) {
  if (GrpcStream* stream = Find(id); stream != nullptr && exchanges_->WantsStream()) {
    delete stream;
    recent_ = nullptr;
    nghttp2_session_set_stream_user_data(group_.h2, id, nullptr);
    exchanges_->Start(id);
  }
  exchanges_->ForgetHeaders();
}

void Http2Session::OnStreamFrame(const nghttp2_frame_hd& frame) {
  traffic_since_ping_ = true;
  GrpcStream* stream = Find(frame.stream_id);
  const bool last = (frame.flags & NGHTTP2_FLAG_END_STREAM) != 0;
  if (stream == nullptr && exchanges_ && last) exchanges_->OnRequestEnd(frame.stream_id);
  if (stream == nullptr) return;
  if (frame.type == NGHTTP2_HEADERS) {
    stream->OnHeadersEnd();
    WatchDeadline(*stream);
  }
  if (last) stream->OnRequestEnd();
}

void Http2Session::OnFrameSent(const nghttp2_frame& frame) {
  if (frame.hd.type == NGHTTP2_HEADERS) {
    traffic_since_ping_ = true;
    if ((frame.hd.flags & NGHTTP2_FLAG_END_STREAM) == 0) return;
    if (GrpcStream* stream = Find(frame.hd.stream_id)) return stream->OnResponseEnd();
    if (exchanges_) exchanges_->OnResponseEnd(frame.hd.stream_id);
  } else if (frame.hd.type == NGHTTP2_DATA && exchanges_) {
    traffic_since_ping_ = true;
    if ((frame.hd.flags & NGHTTP2_FLAG_END_STREAM) == 0) return;
    exchanges_->OnResponseEnd(frame.hd.stream_id);
  } else if (frame.hd.type == NGHTTP2_GOAWAY && goaway_ == Goaway::kAnnounced) {
    // The ping is submitted only now, because it would overtake a GOAWAY that was still queued.
    nghttp2_submit_ping(group_.h2, NGHTTP2_FLAG_NONE, kDrainPing.data());
  }
}

void Http2Session::OnStreamClose(int32_t id) {
  GrpcStream* stream = Find(id);
  recent_ = nullptr;
  if (stream == nullptr && exchanges_) exchanges_->OnClosed(id);
  if (stream == nullptr) return;
  stream->OnClosed();
  if (stream->disposable()) delete stream;
}

void Http2Session::Settle() {
  if (exchanges_) exchanges_->Settle();
  while (GrpcStream* stream = group_.unsettled.Take()) {
    stream->Settle();
    if (stream->disposable()) delete stream;
  }
}

bool Http2Session::Produce(std::string& out) {
  blocked_input_bytes_ = 0;
  while (GrpcStream* stream = group_.unwritten.Take()) stream->Submit();
  if (exchanges_) exchanges_->Submit();
  out_ = &out;
  while (out.size() < kTurnOutputBytesMax) {
    const uint8_t* bytes = nullptr;
    const ssize_t size = nghttp2_session_mem_send(group_.h2, &bytes);
    if (size < 0) connection_.Close();
    if (size <= 0) break;
    out.append(reinterpret_cast<const char*>(bytes), size);
  }
  queued_frames_.Set(out.size() < kTurnOutputBytesMax
                         ? 0
                         : kQueuedFrameBytes * nghttp2_session_get_outbound_queue_size(group_.h2));
  if (input_ended_ ||
      (nghttp2_session_want_read(group_.h2) == 0 && nghttp2_session_want_write(group_.h2) == 0)) {
    connection_.CloseAfterWriting();
  }
  return out.size() >= kTurnOutputBytesMax;
}

void Http2Session::WatchDeadline(GrpcStream& stream) {
  if (stream.deadline() == TimePoint::max()) return;
  group_.with_deadline.Add(stream);
  if (stream.deadline() >= next_deadline_) return;
  next_deadline_ = stream.deadline();
  deadline_timer_.StartAt(std::max(next_deadline_, next_deadline_min_));
}

void Http2Session::ExpireDeadlines() {
  next_deadline_ = TimePoint::max();
  next_deadline_min_ = connection_.loop().now();
  for (auto it = group_.with_deadline.begin(); it != group_.with_deadline.end();) {
    if (it->deadline() <= connection_.loop().now()) {
      it->OnDeadline();
      it = group_.with_deadline.erase(it);
    } else {
      next_deadline_ = std::min(next_deadline_, it->deadline());
      next_deadline_min_ += kDeadlineSlackPerStream;
      ++it;
    }
  }
  if (next_deadline_ != TimePoint::max()) {
    deadline_timer_.StartAt(std::max(next_deadline_, next_deadline_min_));
  }
}

void Http2Session::AnswerPing(const uint8_t* data) {
  const bool busy = !pong_held_ && connection_.loop().now() < last_pong_ + kPongDelayMax;
  ReleasePong();
  if (!busy || std::memcmp(data, kBandwidthPing.data(), kBandwidthPing.size()) != 0) {
    return Pong(data);
  }
  pong_held_ = true;
  bytes_since_ping_ = 0;
  pong_timer_.StartAfter(kPongDelayMax);
}

void Http2Session::ReleasePong() {
  if (!std::exchange(pong_held_, false)) return;
  pong_timer_.Cancel();
  Pong(kBandwidthPing.data());
}

void Http2Session::Pong(const uint8_t* data) {
  last_pong_ = connection_.loop().now();
  // It fails once too many are unread.
  if (nghttp2_submit_ping(group_.h2, NGHTTP2_FLAG_ACK, data) != 0) connection_.Close();
}

// Clients ping after traffic to measure bandwidth, so only pings with nothing between them count.
void Http2Session::OnPing() {
  const TimePoint now = connection_.loop().now();
  const bool early =
      !traffic_since_ping_ && now < last_ping_ + connection_.options().ping_interval_min;
  early_pings_ = early ? early_pings_ + 1 : 0;
  last_ping_ = now;
  traffic_since_ping_ = false;
  if (early_pings_ != kEarlyPingsMax + 1) return;

  constexpr std::string_view kReason = "too_many_pings";  // Clients back off on this text.
  goaway_ = Goaway::kFinal;
  nghttp2_submit_goaway(
      group_.h2, NGHTTP2_FLAG_NONE, nghttp2_session_get_last_proc_stream_id(group_.h2),
      NGHTTP2_ENHANCE_YOUR_CALM, reinterpret_cast<const uint8_t*>(kReason.data()), kReason.size());
  connection_.CloseAfterWriting();
}

void Http2Session::CheckAlive() {
  if (awaiting_pong_) return connection_.Close();
  const ServerOptions& options = connection_.options();
  const TimePoint due = last_input_ + options.keepalive_interval;
  if (due > connection_.loop().now()) return keepalive_timer_.StartAt(due);
  awaiting_pong_ = true;
  nghttp2_submit_ping(group_.h2, NGHTTP2_FLAG_NONE, nullptr);
  connection_.WriteSoon();
  keepalive_timer_.StartAfter(options.keepalive_timeout);
}

// The first GOAWAY refuses nothing. The last follows a round trip later, when the calls that were
// already on their way have arrived.
void Http2Session::Drain() {
  if (goaway_ != Goaway::kNone) return;
  goaway_ = Goaway::kAnnounced;
  nghttp2_submit_shutdown_notice(group_.h2);
  connection_.WriteSoon();
  goaway_timer_.StartAfter(kGoawayRoundTripMax);
}

void Http2Session::SayLastGoaway() {
  if (std::exchange(goaway_, Goaway::kFinal) == Goaway::kFinal) return;
  nghttp2_submit_goaway(group_.h2, NGHTTP2_FLAG_NONE,
                        nghttp2_session_get_last_proc_stream_id(group_.h2), NGHTTP2_NO_ERROR,
                        nullptr, 0);
  connection_.WriteSoon();
}

void Http2Session::EndCalls() {
  SayLastGoaway();
  for (GrpcStream& stream : group_.open) stream.Finish(Draining());
  if (exchanges_) exchanges_->EndCalls();
}

}  // namespace

std::unique_ptr<Session> NewHttp2Session(Connection& connection) {
  return std::make_unique<Http2Session>(connection);
}

}  // namespace bulkhead::net
