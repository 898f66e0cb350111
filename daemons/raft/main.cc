// bulkhead-raft: one member's part in consensus.
//
// Owns the Raft core, the set of voters, the connections to peers and the recent tail of the log.
// Reads proposals and reads from the front ends, messages from peers, and acknowledgements from
// the WAL writer and the applier. Writes log records to the WAL writer, committed entries to the
// applier, and messages to peers. It touches no file and parses no key.
//
// When it is killed, what was not synced is lost and was promised to nobody. Its successor starts
// from the log, as a follower. If it led, its followers see their streams break and elect another.

#include "daemons/raft/etcd/routes.h"
#include "daemons/raft/member/bootstrap.h"
#include "daemons/raft/member/node.h"
#include "daemons/raft/protocol/wire_format.h"
#include "daemons/raft/transport/dialer.h"
#include "daemons/raft/transport/peer_service.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "shared/control/daemon.h"
#include "shared/tls/server_context.h"

namespace bulkhead::raft {
namespace {

// Ties the node to the real clock, sockets and supervisor.
class Process : public ipc::Endpoint, private Host {
 public:
  explicit Process(control::Daemon& daemon)
      : daemon_(daemon),
        tls_(daemon.loop(), daemon.config().peer_tls, tls::Side::kPeer),
        dialer_(daemon.loop(), daemon.config()),
        gateway_(daemon.loop(), daemon.config(), dialer_),
        node_(daemon.config(), *this, gateway_, RandomId()),
        service_(daemon.loop(), daemon.config(), node_,
                 [this](MemberId peer) { dialer_.Recheck(peer); }),
        timer_(daemon.loop(), [] {}) {
    service_.set_http([this](net::HttpExchange& exchange) {
      return etcd::ServeRoute(daemon_.loop(), node_, gateway_, exchange);
    });
    for (control::Listener& listener : daemon.TakeListeners()) {
      const bool plain = listener.schemes == control::Schemes::kPlain;
      service_.Serve(std::move(listener.socket), plain ? nullptr : &tls_);
    }
    daemon.OnTls([this, config = daemon.config().peer_tls](const tls::Material& material) {
      return PrepareTls(config, material);
    });
    daemon.OnHandOver([this] { node_.Leave(); });
  }

  void OnAttach(const ipc::Peer& peer, ipc::Port& port) override { node_.OnAttach(peer, port); }
  void OnDetach(const ipc::Peer& peer) override { node_.OnDetach(peer); }
  void OnMessage(const ipc::Peer& peer, const ipc::Message& message) override {
    node_.OnMessage(peer, message);
  }

  void OnTurnEnd() override {
    node_.OnTurnEnd();
    gateway_.Flush(node_);
    if (node_.knows_leader()) daemon_.ReportReady();
    if (node_.log() != nullptr && !std::exchange(started_, true))
      leaderless_timer_.StartAfter(daemon_.config().election_timeout);
    const TimePoint due = node_.NextDeadline();
    if (due != timer_due_ || !timer_.running()) timer_.StartAt(timer_due_ = due);
  }

 private:
  // Runs apart from the loop, so only the step that it returns may touch this object.
  absl::StatusOr<tls::Install> PrepareTls(const TlsConfig& config, const tls::Material& material) {
    const auto client =
        TlsClientContext::Make(config, material, /*verify_servers=*/!config.auto_tls);
    RETURN_IF_ERROR(client.status());
    absl::StatusOr<tls::ServerContext::Prepared> server = tls::ServerContext::Prepared();
    if (!material.cert.empty()) {
      server = tls::ServerContext::Prepare(config, material, client->trust);
    }
    RETURN_IF_ERROR(server.status());
    return [this, client = *client, server = *server] {
      if (server.ssl != nullptr) tls_.Use(server);
      gateway_.UseTls(client);
    };
  }

  TimePoint Now() const override { return daemon_.loop().now(); }
  uint64_t BulkBytesReceived(MemberId peer) const override {
    return service_.BulkBytesReceived(peer);
  }
  void HandedOver() override { daemon_.HandedOver(); }
  void Fail(const absl::Status& reason) override { daemon_.FailMember(reason); }
  void Retire(const absl::Status& reason) override { daemon_.RetireMember(reason); }

  control::Daemon& daemon_;
  tls::ServerContext tls_;
  Dialer dialer_;
  etcd::Gateway gateway_;
  Node node_;
  PeerService service_;
  Timer timer_;  // Only causes a turn.
  TimePoint timer_due_;
  bool started_ = false;
  // A cluster without a leader is no fault of this build's.
  Timer leaderless_timer_{daemon_.loop(), [this] { daemon_.ReportReady(); }};
};

}  // namespace
}  // namespace bulkhead::raft

int main(int argc, char** argv) {
  bulkhead::net::UseEveryLineOfHostsFile();
  bulkhead::control::Daemon daemon(argc, argv, bulkhead::ipc::Component::kRaft,
                                   {{"peer protocol", bulkhead::raft::kPeerProtocolVersion},
                                    {"identity format", bulkhead::raft::kIdentityVersion}});
  bulkhead::raft::Process process(daemon);
  daemon.Run(process);
  return 0;
}
