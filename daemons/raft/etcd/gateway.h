#pragma once

#include <list>
#include <map>
#include <memory>

#include "daemons/raft/etcd/link.h"
#include "daemons/raft/etcd/survey.h"
#include "daemons/raft/transport/dialer.h"

namespace bulkhead::raft::etcd {

// The node's network. It reaches Bulkhead's members through `dialer`. In etcd mode it also tries
// etcd's protocol on each peer that `dialer` cannot reach, and uses that for as long as it works.
class Gateway : public Network {
 public:
  Gateway(EventLoop& loop, const Config& config, Dialer& dialer);

  void Send(MemberId to, const PeerMessage& message) override;
  bool HasRoom(MemberId to) const override;
  void Connect(const peerpb::Hello& hello, const PeerUrls& peers) override;
  uint64_t BulkBytesSent(MemberId peer) const override { return dialer_.BulkBytesSent(peer); }
  void Redial(MemberId peer) override { dialer_.Redial(peer); }
  bool IsEtcd(MemberId peer) const override { return FindUp(peer) != nullptr; }
  void Describe(const std::string& url, Duration timeout) override;

  void UseTls(TlsClientContext context);
  // As Dialer::Flush, which it calls.
  void Flush(Node& node);

  HashCalls& hash_calls() { return hash_calls_; }
  const peerpb::Hello& own() const { return hello_; }
  std::shared_ptr<Link> Find(MemberId peer) const;
  uint64_t NextNumber() { return ++last_number_; }

 private:
  Link* FindUp(MemberId peer) const;
  void UpdateLinks(Node& node);
  void ConnectDialer();

  const Config& config_;
  Dialer& dialer_;
  Dialling dialling_;
  HashCalls hash_calls_;
  peerpb::Hello hello_;
  PeerUrls peers_;
  bool has_new_peers_ = false;
  std::map<MemberId, std::shared_ptr<Link>> links_;
  std::list<Survey> surveys_;
  uint64_t last_number_ = 0;
  Timer timer_;  // Only causes a turn.
};

}  // namespace bulkhead::raft::etcd
