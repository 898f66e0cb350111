#include "daemons/proxy/services/keep_alive.h"

#include <deque>
#include <string>
#include <utility>

#include "proto/etcd/lease.pb.h"
#include "shared/api/errors.h"
#include "shared/api/request.h"
#include "shared/net/refusals.h"

namespace bulkhead::proxy {
namespace {

// Limits on unanswered renewals. A client at its limit is no longer read. A renewal beyond a
// stream's limit is refused.
constexpr size_t kClientRenewalsMax = 512;
constexpr size_t kStreamRenewalsMax = 1 << 18;

}  // namespace

class KeepAlives::Client : public net::CallHandler {
 public:
  Client(std::shared_ptr<RenewalStream> stream, net::Call& call);
  ~Client() override;

  void OnMessage(std::string_view message) override;
  void OnHalfClose() override {
    half_closed_ = true;
    Advance();
  }
  void OnRoom() override { Advance(); }

  void OnRenewed(std::string_view response) {
    unanswered_.pop_front();
    call_.Write({response});
    Advance();
  }
  void Fail(const absl::Status& status) { call_.Finish(status); }
  bool is_waiting() const { return !unanswered_.empty(); }
  // Resends the unanswered renewals on a stream of this client's own. Renewing twice does no harm.
  void MoveToPrivateStream();

 private:
  void Advance() {
    if (half_closed_ && unanswered_.empty()) return call_.Finish(absl::OkStatus());
    call_.PauseReading(unanswered_.size() >= kClientRenewalsMax || !call_.HasRoom());
  }

  std::shared_ptr<RenewalStream> stream_;
  uint64_t id_;
  net::Call& call_;
  std::deque<std::string> unanswered_;
  bool half_closed_ = false;
};

// One stream to a member, which answers renewals in the order in which they were sent.
class KeepAlives::RenewalStream : public std::enable_shared_from_this<RenewalStream> {
 public:
  RenewalStream(KeepAlives& owner, Caller caller, bool is_shared)
      : owner_(owner),
        caller_(std::move(caller)),
        is_shared_(is_shared),
        rpc_(owner.upstream_, OnFailover::kEnd) {}
  ~RenewalStream() {
    if (is_shared_) owner_.shared_.erase(caller_);
  }

  std::shared_ptr<RenewalStream> NewPrivate() const {
    return std::make_shared<RenewalStream>(owner_, caller_, false);
  }

  uint64_t Join(Client& client) {
    if (!rpc_.active()) Open();
    clients_[++last_client_id_] = &client;
    return last_client_id_;
  }
  void Leave(uint64_t client_id) { clients_.erase(client_id); }

  void Renew(uint64_t client_id, std::string_view request) {
    if (pending_clients_.size() >= kStreamRenewalsMax) {
      clients_.at(client_id)->Fail(
          net::Refusal("proxy_renewals", absl::UnavailableError("bulkhead: too many requests")));
      return;
    }
    if (!rpc_.active()) Open();
    pending_clients_.push_back(client_id);
    rpc_.Write(request);
  }

 private:
  void Open() {
    rpc_.Open(kKeepAlivePath, caller_,
              {.on_message = [this](std::string_view response) { OnResponse(response); },
               .on_end = [this](const absl::Status& status) { OnEnd(status); }});
  }

  void OnResponse(std::string_view response) {
    if (pending_clients_.empty()) return;
    const auto found = clients_.find(pending_clients_.front());
    pending_clients_.pop_front();
    if (found != clients_.end()) found->second->OnRenewed(response);
  }

  void OnEnd(absl::Status status) {
    const std::shared_ptr<RenewalStream> self = shared_from_this();
    pending_clients_.clear();
    if (status.ok()) status = errors::kStopped;
    const bool no_leader = status == errors::kNoLeader.status();
    // A refusal does not say whose renewal it was for. On a private stream, each client gets its
    // own answer.
    const bool unclear = is_shared_ && !absl::IsUnavailable(status);
    for (auto next = clients_.begin(); next != clients_.end();) {
      Client& client = *(next++)->second;
      if (client.is_waiting() && unclear) {
        client.MoveToPrivateStream();
      } else if (client.is_waiting() || no_leader) {
        client.Fail(status);
      }
    }
  }

  KeepAlives& owner_;
  const Caller caller_;
  const bool is_shared_;
  std::map<uint64_t, Client*> clients_;
  uint64_t last_client_id_ = 0;
  std::deque<uint64_t> pending_clients_;
  Rpc rpc_;
};

KeepAlives::Client::Client(std::shared_ptr<RenewalStream> stream, net::Call& call)
    : stream_(std::move(stream)), id_(stream_->Join(*this)), call_(call) {}

KeepAlives::Client::~Client() { stream_->Leave(id_); }

void KeepAlives::Client::OnMessage(std::string_view message) {
  etcdserverpb::LeaseKeepAliveRequest request;
  if (const absl::Status status = ParseRequest(message, request); !status.ok())
    return call_.Finish(status);
  request.DiscardUnknownFields();
  stream_->Renew(id_, unanswered_.emplace_back(request.SerializeAsString()));
  Advance();
}

void KeepAlives::Client::MoveToPrivateStream() {
  stream_->Leave(id_);
  stream_ = stream_->NewPrivate();
  id_ = stream_->Join(*this);
  for (const std::string& request : unanswered_) stream_->Renew(id_, request);
}

std::unique_ptr<net::CallHandler> KeepAlives::NewHandler(net::Call& call) {
  auto& [caller, known] = *shared_.try_emplace(Caller::Of(call)).first;
  std::shared_ptr<RenewalStream> stream = known.lock();
  if (!stream) known = stream = std::make_shared<RenewalStream>(*this, caller, true);
  return std::make_unique<Client>(std::move(stream), call);
}

}  // namespace bulkhead::proxy
