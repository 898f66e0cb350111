#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "daemons/raft/member/context.h"

namespace bulkhead::raft {

// Senders outside the membership that are answered at one time. More are refused.
inline constexpr size_t kGuestsMax = 64;
// How long a link must have been up for --strict-reconfig-check to count it, as in etcd.
inline constexpr Duration kConnectedFor = std::chrono::seconds(5);

// Decides whom this member keeps links to: the membership, and guests. A guest is a member of this
// cluster that has called us and that our log does not list yet, or lists no longer.
class Peers {
 public:
  Peers(const Context& context, const peerpb::Identity& identity)
      : context_(context), identity_(identity) {}

  // Decides whether a stream is welcome. If it is accepted, OnCaller follows.
  absl::Status Check(const peerpb::Hello& hello) const;
  void OnCaller(const peerpb::Hello& hello);
  void OnCallerGone(MemberId id);
  void OnLinkChanged(MemberId id, Lane lane, bool up);
  // A removed member has been heard from.
  void ScheduleRemovalNotice(MemberId id);

  // Updates the links, and tells removed members so.
  void Send();

  // This member counts as connected.
  bool IsConnected(MemberId id) const;
  bool IsCalling(MemberId id) const { return callers_.contains(id); }
  // The peers to which our own connection for that lane is up.
  const std::set<MemberId>& Linked(Lane lane) const { return linked_[static_cast<size_t>(lane)]; }
  bool IsLinked(MemberId id, Lane lane) const { return Linked(lane).contains(id); }
  // As far as this member knows: a joiner's log takes a while to reach the entry that added it.
  const logpb::Membership& known_membership() const;

 private:
  struct Caller {
    std::vector<std::string> urls;
    bool removal_notice_due = false;
  };

  void Connect();

  const Context& context_;
  const peerpb::Identity& identity_;
  std::map<MemberId, Caller> callers_;  // Those whose control stream is open.
  std::array<std::set<MemberId>, 2> linked_;
  std::map<MemberId, TimePoint> up_since_;
  std::optional<Index> connected_for_;  // The membership's index.
};

}  // namespace bulkhead::raft
