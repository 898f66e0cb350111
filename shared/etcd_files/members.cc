#include "shared/etcd_files/members.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <nlohmann/json.hpp>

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
  if (!name.empty()) json["name"] = name;
  if (!client_urls.empty()) json["clientURLs"] = client_urls;
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<uint64_t> ParseMemberId(std::string_view text) {
  uint64_t id = 0;
  if (!absl::SimpleHexAtoi(ToAbsl(text), &id) || id == 0) return std::nullopt;
  return id;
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
