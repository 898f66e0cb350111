#include "daemons/raft/transport/peer_service.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "daemons/raft/transport/peer_meter.h"
#include "daemons/raft/transport/peer_routes.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

constexpr Duration kWarningInterval = std::chrono::seconds(5);

net::ServerOptions OptionsFor(const Config& config) {
  const Duration patience =
      std::max<Duration>(std::chrono::seconds(5), 5 * config.election_timeout);
  return {.message_bytes_max = std::max<size_t>(kPeerBatchBytesMax, 4 * config.MessageBytesMax()),
          .concurrent_streams_max = 16,
          // Above what Raft keeps in flight, so that it never slows a distant peer. It takes no
          // memory, since each message is handled as it arrives.
          .stream_window_bytes = 48 << 20,
          .keepalive_interval = 2 * patience,
          .keepalive_timeout = patience,
          // These hold back strangers. A peer's Hello exempts its connection.
          .connections_max = 1024,
          .streams_max = 4096,
          .buffered_bytes_max = 64 << 20,
          .one_way = true};
}

}  // namespace

class PeerService::Stream : public net::CallHandler {
 public:
  Stream(PeerService& service, net::Call& call) : service_(service), call_(call) {}

  ~Stream() override {
    const auto latest = service_.latest_.find({from_, lane_});
    if (latest == service_.latest_.end() || latest->second != this) return;
    service_.latest_.erase(latest);
    service_.node_.OnStreamClosed(from_, lane_);
    service_.on_stream_change_(from_);
    service_.loop_.StayAwake();  // The node's turn may be over already.
  }

  void OnMessage(std::string_view batch) override {
    if (from_ == kNoMember) return OnHello(batch);
    PeerMeter::Of(from_).received_bytes.Add(batch.size());
    delivered_bytes_ += batch.size();
    WireMessage message;
    while (!batch.empty()) {
      if (!TakeFromBatch(batch, message)) {
        PeerMeter::Of(from_).receive_failures.Add();
        return call_.Finish(absl::InvalidArgumentError("a malformed message"));
      }
      PeerMeter::Of(from_).OnMessage(message, service_.loop_.now());
      service_.node_.OnPeerMessage(from_, FromWire(message));
    }
  }

  void OnHalfClose() override { call_.Finish(absl::OkStatus()); }

  uint64_t received_bytes() const { return delivered_bytes_ + call_.UndeliveredBytes(); }

 private:
  void OnHello(std::string_view bytes) {
    peerpb::Batch batch;
    if (!ParseMessage(bytes, batch) || !batch.has_hello()) {
      return call_.Finish(absl::InvalidArgumentError("a stream must begin with a Hello"));
    }
    if (const absl::Status status = service_.node_.OnHello(batch.hello()); !status.ok()) {
      service_.WarnOfRefusal(batch.hello(), status);
      return call_.Finish(status);
    }
    call_.account()->MarkAsPeer();
    from_ = MemberId{batch.hello().from()};
    lane_ = batch.hello().bulk() ? Lane::kBulk : Lane::kControl;
    service_.latest_[{from_, lane_}] = this;
    service_.on_stream_change_(from_);
    call_.Write({});
  }

  PeerService& service_;
  net::Call& call_;
  MemberId from_{};
  Lane lane_{};
  uint64_t delivered_bytes_ = 0;
};

class PeerService::Describer : public net::CallHandler {
 public:
  Describer(const Node& node, net::Call& call) : node_(node), call_(call) {}

  void OnMessage(std::string_view /*request*/) override {
    call_.Write({node_.Describe().SerializeAsString()});
    call_.Finish(absl::OkStatus());
  }

 private:
  const Node& node_;
  net::Call& call_;
};

PeerService::PeerService(EventLoop& loop, const Config& config, Node& node,
                         std::function<void(MemberId)> on_stream_change)
    : loop_(loop),
      node_(node),
      on_stream_change_(std::move(on_stream_change)),
      http_([&node](net::HttpExchange& exchange) {
        ServePeerRoute(node, exchange);
        return nullptr;
      }),
      server_(loop, OptionsFor(config)) {
  methods_[kStreamMethod] = {
      .request_stream = true,
      .start = [this](net::Call& call) { return std::make_unique<Stream>(*this, call); },
      .urgent = true};
  // Answered at its first message, because our own caller does not half-close.
  methods_[kDescribeMethod] = {
      .request_stream = true,
      .start = [this](net::Call& call) { return std::make_unique<Describer>(node_, call); },
      .urgent = true};
}

uint64_t PeerService::BulkBytesReceived(MemberId peer) const {
  const auto found = latest_.find({peer, Lane::kBulk});
  return found == latest_.end() ? 0 : found->second->received_bytes();
}

void PeerService::WarnOfRefusal(const peerpb::Hello& hello, const absl::Status& status) {
  if (absl::IsUnavailable(status) || loop_.now() < next_warning_) return;
  next_warning_ = loop_.now() + kWarningInterval;
  log::Warn("refused a peer", {{"member-id", log::Hex(hello.from())}, {"error", status}});
}

}  // namespace bulkhead::raft
