#include "daemons/raft/etcd/gateway.h"

#include <utility>

namespace bulkhead::raft::etcd {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(100);

}  // namespace

Gateway::Gateway(EventLoop& loop, const Config& config, Dialer& dialer)
    : config_(config),
      dialer_(dialer),
      dialling_(loop, config),
      hash_calls_(loop),
      timer_(loop, [] {}) {}

std::shared_ptr<Link> Gateway::Find(MemberId peer) const {
  const auto found = links_.find(peer);
  return found == links_.end() ? nullptr : found->second;
}

Link* Gateway::FindUp(MemberId peer) const {
  const auto found = links_.find(peer);
  return found != links_.end() && found->second->up() ? found->second.get() : nullptr;
}

void Gateway::Send(MemberId to, const PeerMessage& message) {
  if (const auto* note = std::get_if<ApplierNote>(&message); note != nullptr && to == kNoMember)
    return hash_calls_.OnNote(note->note);
  Link* const link = FindUp(to);
  link != nullptr ? link->Send(message) : dialer_.Send(to, message);
}

bool Gateway::HasRoom(MemberId to) const {
  const Link* const link = FindUp(to);
  return link != nullptr ? link->HasRoom() : dialer_.HasRoom(to);
}

void Gateway::Connect(const peerpb::Hello& hello, const PeerUrls& peers) {
  hello_ = hello;
  peers_ = peers;
  has_new_peers_ = true;
  ConnectDialer();
}

void Gateway::ConnectDialer() {
  PeerUrls ours = peers_;
  std::erase_if(ours, [this](const auto& each) { return IsEtcd(each.first); });
  dialer_.Connect(hello_, ours);
}

void Gateway::Describe(const std::string& url, Duration timeout) {
  surveys_.emplace_back(dialling_, config_, url, timeout);
}

void Gateway::UseTls(TlsClientContext context) {
  dialer_.UseTls(context);
  context.offers_http2 = false;
  for (const auto& [id, link] : links_) link->Recheck(context);
  dialling_.tls = std::move(context);
}

void Gateway::Flush(Node& node) {
  dialer_.Flush(node);
  surveys_.remove_if([&](Survey& survey) {
    if (survey.is_not_etcd()) {
      dialer_.Describe(survey.url(), survey.timeout());
    } else if (const auto description = survey.Poll()) {
      node.OnDescription(survey.url(), *description);
    } else {
      return false;
    }
    dialling_.loop.StayAwake();
    return true;
  });
  if (std::exchange(has_new_peers_, false)) UpdateLinks(node);
  for (const auto& [id, link] : links_) {
    if (!link->Poll(/*may_dial=*/!dialer_.IsUp(id))) continue;
    ConnectDialer();
    link->TellNode();
    dialling_.loop.StayAwake();
  }
  if (!links_.empty() && !timer_.running()) timer_.StartAfter(kTick);
}

void Gateway::UpdateLinks(Node& node) {
  const bool is_on = node.etcd_mode() != nullptr;
  std::erase_if(links_, [&](const auto& each) { return !is_on || !peers_.contains(each.first); });
  ConnectDialer();
  if (!is_on) return;
  for (const auto& [id, urls] : peers_) {
    std::shared_ptr<Link>& link = links_[id];
    if (link == nullptr) link = std::make_shared<Link>(dialling_, node, hello_, id, NextNumber());
    link->set_urls(urls);
  }
}

}  // namespace bulkhead::raft::etcd
