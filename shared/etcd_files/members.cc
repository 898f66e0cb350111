#include "shared/etcd_files/members.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shared/api/parse.h"
#include "shared/base/status.h"

namespace bulkhead::etcd_files {
namespace {

// Go writes an empty list as null.
template <typename T>
void Take(const nlohmann::json& json, const char* name, T& value) {
  if (const auto found = json.find(name); found != json.end() && !found->is_null()) {
    found->get_to(value);
  }
}

using Change = logpb::MembershipChange;

// etcd judges a change when it applies it, and ignores one that it refuses.
bool Allows(const Members& members, Change::Kind kind, const Member& member,
            uint64_t learners_max) {
  const auto existing = members.current.find(member.id);
  const bool exists = existing != members.current.end();
  if (members.removed.contains(member.id) || exists == (kind == Change::ADD)) return false;
  if (kind == Change::REMOVE) return true;
  if (kind == Change::PROMOTE) return existing->second.is_learner;
  uint64_t learners = 0;
  for (const auto& [id, other] : members.current) {
    learners += other.is_learner ? 1 : 0;
    const auto shared = std::ranges::find_first_of(other.peer_urls, member.peer_urls);
    if (id != member.id && shared != other.peer_urls.end()) return false;
  }
  return kind == Change::UPDATE || !member.is_learner || learners < learners_max;
}

}  // namespace

std::optional<Member> Member::FromJson(std::string_view text) {
  try {
    const auto json = nlohmann::json::parse(text);
    if (!json.is_object()) return std::nullopt;
    if (json.contains("id") && !json["id"].is_number_unsigned()) return std::nullopt;
    Member member;
    Take(json, "id", member.id);
    Take(json, "peerURLs", member.peer_urls);
    Take(json, "isLearner", member.is_learner);
    Take(json, "name", member.name);
    Take(json, "clientURLs", member.client_urls);
    Take(json, "isPromote", member.is_promote);
    return member;
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::string Member::ToJson() const {
  nlohmann::ordered_json json = {{"id", id}, {"peerURLs", peer_urls}};
  if (is_learner) json["isLearner"] = true;
  if (is_promote) json["isPromote"] = true;
  if (!name.empty()) json["name"] = name;
  if (!client_urls.empty()) json["clientURLs"] = client_urls;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<uint64_t> ParseMemberId(std::string_view text) {
  uint64_t id = 0;
  if (!absl::SimpleHexAtoi(ToAbsl(text), &id) || id == 0) return std::nullopt;
  return id;
}

Members Members::From(const logpb::Membership& membership) {
  Members members;
  for (const logpb::Member& member : membership.members()) {
    members.current[member.id()] = {
        .id = member.id(),
        .peer_urls = {member.peer_urls().begin(), member.peer_urls().end()},
        .is_learner = member.is_learner(),
        .name = member.initial_name()};
  }
  members.removed.insert(membership.removed_ids().begin(), membership.removed_ids().end());
  if (membership.has_etcd_mode()) members.etcd_mode = membership.etcd_mode();
  return members;
}

absl::StatusOr<std::optional<Change>> Members::Apply(std::string_view conf_change,
                                                     uint64_t learners_max) {
  using etcdfilepb::ConfChange;
  absl::Status malformed = absl::DataLossError("cannot be parsed");
  ConfChange theirs;
  Change ours;
  if (!ParseMessage(conf_change, theirs) || !ConfChange::Type_IsValid(theirs.type()) ||
      theirs.member_id() == 0 ||
      (!theirs.origin().empty() && !ParseMessage(theirs.origin(), *ours.mutable_origin()))) {
    return malformed;
  }
  const uint64_t id = theirs.member_id();
  Change::Kind kind = Change::REMOVE;
  Member member{.id = id};
  if (theirs.type() != ConfChange::REMOVE) {
    const std::optional<Member> described = Member::FromJson(theirs.member_json());
    if (!described || described->id != id) return malformed;
    member = *described;
    kind = member.is_promote ? Change::PROMOTE : Change::ADD;
    if (theirs.type() == ConfChange::UPDATE) kind = Change::UPDATE;
  }
  if (!Allows(*this, kind, member, learners_max)) return std::nullopt;

  if (kind == Change::ADD) {
    current[id] = member;
  } else if (kind == Change::PROMOTE) {
    current[id].is_learner = false;
  } else if (kind == Change::UPDATE) {
    current[id].peer_urls = member.peer_urls;
  } else {
    current.erase(id);
    removed.insert(id);
  }
  if (!HasVoter()) return absl::DataLossError("leaves the cluster with no voter");
  ours.set_kind(kind);
  ours.set_member_id(id);
  *ours.mutable_result() = ToMembership();
  return ours;
}

etcdfilepb::ConfState Members::ToConfState() const {
  etcdfilepb::ConfState state;
  for (const auto& [id, member] : current)
    member.is_learner ? state.add_learners(id) : state.add_voters(id);
  return state;
}

logpb::Membership Members::ToMembership() const {
  logpb::Membership membership;
  for (const auto& [id, member] : current) {
    logpb::Member& ours = *membership.add_members();
    ours.set_id(id);
    ours.set_is_learner(member.is_learner);
    for (const std::string& url : member.peer_urls) ours.add_peer_urls(url);
  }
  for (const uint64_t id : removed) membership.add_removed_ids(id);
  if (etcd_mode) *membership.mutable_etcd_mode() = *etcd_mode;
  return membership;
}

bool Members::HasVoter() const {
  return std::any_of(current.begin(), current.end(),
                     [](const auto& entry) { return !entry.second.is_learner; });
}

std::string Members::ConfStateJson() const {
  nlohmann::ordered_json json;
  for (const auto& [id, member] : current) {
    json[member.is_learner ? "learners" : "voters"].push_back(id);
  }
  json["auto_leave"] = false;
  return json.dump();
}

}  // namespace bulkhead::etcd_files
