#include "daemons/raft/member/bootstrap.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/api/ids.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/config/initial_cluster.h"

namespace bulkhead::raft {
namespace {

template <typename Urls>
std::set<std::string> AsSet(const Urls& urls) {
  return {urls.begin(), urls.end()};
}

template <typename Ids>
bool Contains(const Ids& ids, uint64_t id) {
  return std::find(ids.begin(), ids.end(), id) != ids.end();
}

template <typename Urls>
const logpb::Member* FindByUrls(const logpb::Membership& membership, const Urls& urls) {
  for (const logpb::Member& member : membership.members()) {
    if (AsSet(member.peer_urls()) == AsSet(urls)) return &member;
  }
  return nullptr;
}

std::string ListUrls(const logpb::Membership& membership) {
  return absl::StrJoin(membership.members(), "; ", [](std::string* out, const auto& member) {
    absl::StrAppend(out, absl::StrJoin(member.peer_urls(), ","));
  });
}

// Pairs each name in --initial-cluster with a member. UNAVAILABLE if a host must resolve first.
absl::StatusOr<Bootstrap::IdsByName> MatchLists(const Config& config,
                                                const logpb::Membership& membership) {
  const auto mismatch = [&](const std::string& what) {
    return absl::StrCat("--initial-cluster does not match the running cluster: ", what,
                        ". The cluster's members have the peer URLs ", ListUrls(membership));
  };
  Bootstrap::IdsByName ids;
  std::set<uint64_t> taken;
  for (const auto& [name, urls] : config.initial_cluster) {
    if (const logpb::Member* member = FindByUrls(membership, urls))
      taken.insert(ids[name] = member->id());
  }
  for (const auto& [name, urls] : config.initial_cluster) {
    absl::Status unresolved;
    for (const logpb::Member& member : membership.members()) {
      if (ids.contains(name) || taken.contains(member.id())) continue;
      const auto same = AreSameUrls(urls, {member.peer_urls().begin(), member.peer_urls().end()});
      unresolved.Update(same.status());
      if (same.value_or(false)) taken.insert(ids[name] = member.id());
    }
    if (ids.contains(name)) continue;
    if (!unresolved.ok())
      return absl::UnavailableError(mismatch(std::string(unresolved.message())));
    return absl::FailedPreconditionError(mismatch(
        absl::StrCat("no member has the peer URLs ", absl::StrJoin(urls, ","),
                     name == config.name ? " (run `member add` for this one first)" : "")));
  }
  if (ids.size() != static_cast<size_t>(membership.members_size())) {
    return absl::FailedPreconditionError(mismatch("member count is unequal"));
  }
  return ids;
}

}  // namespace

absl::StatusOr<peerpb::Identity> ParseIdentity(const std::string& bytes) {
  peerpb::Identity identity;
  if (!identity.ParseFromString(bytes) || identity.member_id() == 0) {
    return absl::DataLossError("the member's identity in the log is malformed");
  }
  if (identity.version() != kIdentityVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the member's identity in the log has version ", identity.version(),
                     ", but this release reads version ", kIdentityVersion));
  }
  return identity;
}

Bootstrap::Bootstrap(const Config& config, Network& network, TimePoint now)
    : config_(config),
      network_(network),
      flags_status_(CheckInitialCluster(config)),
      started_(now),
      ask_due_(now) {}

void Bootstrap::AskPeers() {
  ask_due_ = TimePoint::max();
  descriptions_.clear();
  for (const auto& [name, urls] : config_.initial_cluster) {
    if (name == config_.name) continue;
    for (const std::string& url : urls) {
      ++unanswered_;
      network_.Describe(url, config_.election_timeout);
    }
  }
}

void Bootstrap::OnDescription(const std::string& url,
                              const absl::StatusOr<peerpb::Description>& answer) {
  if (unanswered_ == 0) return;
  --unanswered_;
  if (!answer.ok()) {
    last_problem_ = absl::StrCat(url, ": ", answer.status().message());
  } else if (answer->protocol_version() != kPeerProtocolVersion) {
    last_problem_ = absl::StrCat(url, " speaks peer protocol ", answer->protocol_version(),
                                 ", and this release ", kPeerProtocolVersion);
  } else if (answer->cluster_id() == 0) {
    last_problem_ = absl::StrCat(url, " has not joined a cluster yet");
  } else {
    descriptions_[url] = *answer;
  }
}

std::optional<absl::StatusOr<peerpb::Identity>> Bootstrap::Advance(TimePoint now) {
  if (!flags_status_.ok()) return flags_status_;
  if (now >= ask_due_) AskPeers();
  if (unanswered_ > 0 || ask_due_ != TimePoint::max()) return std::nullopt;
  if (!config_.join_existing) {
    absl::StatusOr<peerpb::Identity> founder = Found();
    // etcd's log begins otherwise than ours, so a late founder of its cluster must get that log.
    const bool is_etcds = founder.ok() && std::ranges::any_of(descriptions_, [&](const auto& each) {
                            return each.second.cluster_id() == founder->cluster_id() &&
                                   each.second.membership().has_etcd_mode();
                          });
    if (!is_etcds) return founder;
  }

  // Peers may be starting too, or may not have heard of the change that added this member.
  absl::StatusOr<peerpb::Identity> identity = Join();
  Duration patience = config_.RequestTimeout();
  if (!descriptions_.empty()) {
    patience = absl::IsUnavailable(identity.status()) ? kResolvePatience : config_.election_timeout;
  }
  if (identity.ok() || now - started_ >= patience) return identity;
  ask_due_ = now + config_.heartbeat_interval;
  return std::nullopt;
}

absl::StatusOr<peerpb::Identity> Bootstrap::Found() const {
  peerpb::Identity identity;
  identity.set_version(kIdentityVersion);
  identity.set_founder(true);
  std::map<uint64_t, logpb::Member> members;
  std::vector<uint64_t> ids;
  IdsByName ids_by_name;
  for (const auto& [name, urls] : config_.initial_cluster) {
    const uint64_t id = bulkhead::MemberId(urls, config_.initial_cluster_token);
    if (members.contains(id)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--initial-cluster has a duplicate URL: ", absl::StrJoin(urls, ",")));
    }
    logpb::Member& member = members[id];
    member.set_id(id);
    member.set_initial_name(name);
    for (const std::string& url : AsSet(urls)) member.add_peer_urls(url);
    ids.push_back(ids_by_name[name] = id);
    if (name == config_.name) identity.set_member_id(id);
  }
  for (const auto& [id, member] : members) {
    *identity.mutable_first_membership()->add_members() = member;
  }
  identity.set_cluster_id(ClusterId(ids));
  RETURN_IF_ERROR(CheckNeverRan(identity));
  NoteAnswers(ids_by_name, identity);
  return identity;
}

absl::StatusOr<peerpb::Identity> Bootstrap::Join() const {
  if (descriptions_.empty()) {
    return absl::UnavailableError(
        absl::StrCat("cannot fetch cluster info from peer urls: ", last_problem_));
  }
  const auto is_older = [](const auto& a, const auto& b) {
    return a.second.membership_index() < b.second.membership_index();
  };
  const peerpb::Description& latest =
      std::max_element(descriptions_.begin(), descriptions_.end(), is_older)->second;
  const absl::StatusOr<IdsByName> ids = MatchLists(config_, latest.membership());
  RETURN_IF_ERROR(ids.status());

  peerpb::Identity identity;
  identity.set_version(kIdentityVersion);
  identity.set_cluster_id(latest.cluster_id());
  identity.set_member_id(ids->at(config_.name));
  *identity.mutable_first_membership() = latest.membership();
  RETURN_IF_ERROR(CheckNeverRan(identity));
  NoteAnswers(*ids, identity);
  return identity;
}

absl::Status Bootstrap::CheckNeverRan(const peerpb::Identity& identity) const {
  const uint64_t id = identity.member_id();
  for (const auto& [url, peer] : descriptions_) {
    if (peer.cluster_id() != identity.cluster_id()) continue;
    const bool recorded =
        std::any_of(peer.instances().begin(), peer.instances().end(), [&](const auto& record) {
          return record.member_id() == id && (record.instance_id() != 0 || record.held() != 0);
        });
    if (recorded || Contains(peer.has_run_ids(), id) ||
        Contains(peer.membership().removed_ids(), id)) {
      return absl::FailedPreconditionError(absl::StrCat(
          "member ", log::Hex(id), " has already been bootstrapped, but its data directory is ",
          "empty. Restore the directory, or remove the member from the cluster, add it again and ",
          "start it with --initial-cluster-state=existing"));
    }
  }
  return absl::OkStatus();
}

// A peer that did not answer may remember this member. Instances checks its records when it calls.
void Bootstrap::NoteAnswers(const IdsByName& ids, peerpb::Identity& identity) const {
  identity.set_started_empty(true);
  for (const auto& [url, peer] : descriptions_) {
    if (peer.cluster_id() != identity.cluster_id()) continue;
    for (const auto& [name, urls] : config_.initial_cluster) {
      if (AsSet(urls).contains(url)) identity.add_cleared_by_ids(ids.at(name));
    }
    // So that a member knows the others before any of them can call it.
    if (peer.instances_size() > identity.instances_size()) {
      *identity.mutable_instances() = peer.instances();
    }
  }
  for (peerpb::Instance& record : *identity.mutable_instances()) record.clear_ran_unidentified();
}

}  // namespace bulkhead::raft
