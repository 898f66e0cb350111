#pragma once

#include <absl/container/inlined_vector.h>
#include <nghttp2/nghttp2.h>

#include <memory>
#include <string>
#include <string_view>

#include "shared/net/byte_queue.h"
#include "shared/net/call.h"
#include "shared/net/call_observer.h"
#include "shared/net/connection.h"
#include "shared/net/list.h"
#include "shared/net/protocols/turn_budget.h"

namespace bulkhead::net {

class GrpcStream;
struct DeadlineTag;
struct PostponedTag;

// What the streams of one HTTP/2 connection share.
struct StreamGroup {
  Connection& connection;
  TurnBudget budget;
  Timer& next_turn;  // Started when work is left over.
  nghttp2_session* h2 = nullptr;
  List<GrpcStream, OpenTag> open;
  List<GrpcStream, UnsettledTag> unsettled;
  List<GrpcStream, UnwrittenTag> unwritten;
  List<GrpcStream, DeadlineTag> with_deadline;
  List<GrpcStream, PostponedTag> postponed;
  size_t queued_bytes = 0;
  // The one stream that may point into the read buffer.
  GrpcStream* borrower = nullptr;
};

// One gRPC call on an HTTP/2 stream. Its session owns it, and passes on what nghttp2 reports.
class GrpcStream final : public Call,
                         public Link<OpenTag>,
                         public Link<UnsettledTag>,
                         public Link<UnwrittenTag>,
                         public Link<DeadlineTag>,
                         public Link<PostponedTag> {
 public:
  GrpcStream(StreamGroup& group, int32_t id);
  ~GrpcStream() override;

  std::optional<std::string_view> Metadata(std::string_view key) const override;
  std::string_view CommonName() const override { return group_.connection.common_name(); }
  Account* account() const override { return &group_.connection.account(); }
  TimePoint deadline() const override { return deadline_; }
  void Write(std::initializer_list<std::string_view> parts) override;
  void BeginMessage(size_t size) override;
  void WritePart(std::string_view bytes) override;
  bool HasRoom() override;
  size_t UnsentBytes() const override { return output_.size(); }
  void Finish(const absl::Status& status) override;
  void PauseReading(bool paused) override;
  size_t UndeliveredBytes() const override { return input().size(); }

  void OnHeader(nghttp2_rcbuf* name, nghttp2_rcbuf* value);
  void OnHeadersEnd();
  // The stream may keep pointing into `bytes`, and then becomes the group's `borrower`. The session
  // must call the borrower's KeepInput, which copies them, before the bytes go away.
  void OnData(std::string_view bytes);
  void KeepInput();
  void OnRequestEnd();
  void OnDeadline();
  // Refuses an incomplete request if nothing has arrived since the last check. Returns whether part
  // of a request is still awaited.
  bool CheckHalfSent();
  // Gives the handler the messages that are waiting.
  void Pump();
  // Moves the payload of the DATA frame being written to `out`.
  void TakeOutput(size_t size, std::string& out);
  void OnResponseEnd();
  // nghttp2 has forgotten the stream. If it is not disposable yet, it will be once settled.
  void OnClosed();

  // Resumes the handler, or destroys it.
  void Settle();
  // Tells nghttp2 of what was written since the last time.
  void Submit();
  bool disposable() const { return closed_ && handler_ == nullptr; }

 private:
  enum class Response : uint8_t { kNotBegun, kSending, kStarved, kEnded };

  // nghttp2 has these in memory already, so we count references rather than copy.
  struct Header {
    nghttp2_rcbuf* name;
    nghttp2_rcbuf* value;
  };

  static ssize_t SizeDataFrame(nghttp2_session* h2, int32_t id, uint8_t* buffer, size_t size_max,
                               uint32_t* flags, nghttp2_data_source* source, void* user_data);

  void OnPseudoHeader(std::string_view name, std::string_view value);
  void OnPath(std::string_view path);
  void Refuse(uint16_t http_status, const absl::Status& status);
  void Start();

  std::string_view input() const { return borrowed_.empty() ? input_.view() : borrowed_; }
  void ConsumeInput(size_t size);
  bool AcceptPrefix(std::string_view prefix);
  void CheckSingleMessage();
  void Deliver(std::string_view prefixed);
  void AwaitMore();
  void BufferInput(std::string_view bytes);
  void RefuseInput(const absl::Status& status);

  void Queue(std::string_view bytes);
  void AbandonMessage();
  void Reset(uint32_t error_code);
  bool IsUnder(size_t share) const;
  void SubmitStatus(bool with_headers);
  void SettleSoon();
  void WriteSoon();

  StreamGroup& group_;
  const int32_t id_;
  uint16_t http_status_ = 200;
  Response response_ = Response::kNotBegun;
  bool is_post_ = false;
  bool is_grpc_ = false;
  bool gzip_ = false;
  bool headers_ended_ = false;
  bool request_ended_ = false;
  bool half_close_delivered_ = false;
  bool paused_ = false;
  bool wants_room_ = false;
  bool takes_turns_ = false;
  bool finished_ = false;
  bool closed_ = false;
  bool quiet_ = false;  // No input since the last CheckHalfSent.
  size_t header_bytes_ = 0;
  size_t unacknowledged_bytes_ = 0;
  // Of a message opened by BeginMessage: its size with its prefix, and what is still to come.
  size_t message_bytes_ = 0;
  size_t owed_bytes_ = 0;
  TimePoint deadline_ = TimePoint::max();
  const Method* method_ = nullptr;
  absl::InlinedVector<Header, 4> metadata_;
  std::string_view borrowed_;  // Input still in the read buffer. Never set together with input_.
  ByteQueue input_;
  ByteQueue output_;
  // Memory beyond an ordinary stream's: long headers, or a refusal that is waiting to be sent.
  Charge charge_;
  absl::Status status_;
  Observation observation_;
  std::unique_ptr<CallHandler> handler_;
};

}  // namespace bulkhead::net
