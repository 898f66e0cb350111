#include "daemons/raft/member/peers.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/base/log.h"

namespace bulkhead::raft {
namespace {

constexpr int kUrlsMax = 32;

}  // namespace

absl::Status Peers::Check(const peerpb::Hello& hello) const {
  if (hello.protocol_version() != kPeerProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("peer protocol mismatch: the caller speaks version ", hello.protocol_version(),
                     " and the receiver ", kPeerProtocolVersion));
  }
  if (hello.cluster_id() != identity_.cluster_id()) {
    return absl::FailedPreconditionError(
        absl::StrCat("cluster ID mismatch: the caller is in ", log::Hex(hello.cluster_id()),
                     " and the receiver in ", log::Hex(identity_.cluster_id()),
                     "; they were given different members or tokens, or were not restored from "
                     "the same snapshot with the same --bump-revision"));
  }
  const MemberId from{hello.from()};
  if (MemberId{hello.to()} != context_.self() || from == context_.self() || from == kNoMember) {
    return absl::FailedPreconditionError(
        absl::StrCat("member ID mismatch: ", log::Hex(hello.from()), " called ",
                     log::Hex(hello.to()), " and reached ", Hex(context_.self())));
  }
  if (hello.bulk()) return absl::OkStatus();
  const Membership& membership = context_.log.membership();
  const size_t callers_max = kGuestsMax + membership.proto().members_size();
  if (hello.peer_urls_size() > kUrlsMax ||
      (callers_.size() >= callers_max && membership.Find(from) == nullptr)) {
    return absl::ResourceExhaustedError("too many unknown callers, or too many peer URLs");
  }
  return absl::OkStatus();
}

void Peers::OnCaller(const peerpb::Hello& hello) {
  if (hello.bulk()) return;
  callers_[MemberId{hello.from()}] = {{hello.peer_urls().begin(), hello.peer_urls().end()}};
  connected_for_.reset();
}

void Peers::OnCallerGone(MemberId id) {
  callers_.erase(id);
  connected_for_.reset();
}

void Peers::OnLinkChanged(MemberId id, Lane lane, bool up) {
  std::set<MemberId>& linked = linked_[static_cast<size_t>(lane)];
  linked.erase(id);
  if (up) linked.insert(id);
  if (lane != Lane::kControl) return;
  up_since_.erase(id);
  if (!up) return;
  up_since_.emplace(id, context_.now());
  if (context_.log.membership().WasRemoved(id)) ScheduleRemovalNotice(id);
}

void Peers::ScheduleRemovalNotice(MemberId id) {
  if (const auto found = callers_.find(id); found != callers_.end())
    found->second.removal_notice_due = true;
}

void Peers::Send() {
  const Log& log = context_.log;
  if (connected_for_ != log.membership_index()) Connect();
  // If we forgot the removal in a crash, we might wait for ever for a vote of the member that left.
  if (!log.membership_synced()) return;
  for (auto& [id, caller] : callers_) {
    if (!std::exchange(caller.removal_notice_due, false)) continue;
    context_.network.Send(id, RemovalNotice{log.membership_entry()});
  }
}

void Peers::Connect() {
  connected_for_ = context_.log.membership_index();
  peerpb::Hello hello;
  hello.set_protocol_version(kPeerProtocolVersion);
  hello.set_cluster_id(identity_.cluster_id());
  hello.set_from(Raw(context_.self()));
  if (context_.etcd_mode() == nullptr) hello.set_instance_id(identity_.instance_id());

  PeerUrls peers;
  for (const logpb::Member& member : known_membership().members()) {
    peers[MemberId{member.id()}].assign(member.peer_urls().begin(), member.peer_urls().end());
  }
  const auto own = peers.extract(context_.self());
  for (const std::string& url : own ? own.mapped() : context_.config.initial_advertise_peer_urls) {
    hello.add_peer_urls(url);
  }
  // A caller may have moved while our log was behind.
  for (auto& [id, caller] : callers_) {
    std::vector<std::string>& urls = peers[id];
    for (const std::string& url : caller.urls) {
      if (std::find(urls.begin(), urls.end(), url) == urls.end()) urls.push_back(url);
    }
    caller.removal_notice_due = context_.log.membership().WasRemoved(id);
  }
  std::erase_if(up_since_, [&](const auto& each) { return !peers.contains(each.first); });
  for (std::set<MemberId>& linked : linked_) {
    std::erase_if(linked, [&](MemberId id) { return !peers.contains(id); });
  }
  context_.network.Connect(hello, peers);
}

bool Peers::IsConnected(MemberId id) const {
  if (id == context_.self()) return true;
  const auto found = up_since_.find(id);
  return found != up_since_.end() && IsCalling(id) &&
         context_.now() - found->second >= kConnectedFor;
}

const logpb::Membership& Peers::known_membership() const {
  const Membership& membership = context_.log.membership();
  const bool reached =
      membership.Find(context_.self()) != nullptr || membership.WasRemoved(context_.self());
  return reached ? membership.proto() : identity_.first_membership();
}

}  // namespace bulkhead::raft
