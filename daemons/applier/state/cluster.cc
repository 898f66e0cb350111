#include "daemons/applier/state/cluster.h"

#include <algorithm>

#include "daemons/applier/store/coding.h"
#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

namespace pb = etcdserverpb;

// A client may name any member id and any type, and every entry applied looks through the alarms.
constexpr size_t kAlarmsMax = 256;

const logpb::Member* FindMember(const logpb::Membership& membership, uint64_t id) {
  for (const logpb::Member& member : membership.members()) {
    if (member.id() == id) return &member;
  }
  return nullptr;
}

void AppendAlarm(uint64_t member_id, int type, std::string& response) {
  pb::AlarmResponse answer;
  pb::AlarmMember* member = answer.add_alarms();
  member->set_memberid(member_id);
  member->set_alarm(static_cast<pb::AlarmType>(type));
  CHECK(answer.AppendToString(&response));
}

}  // namespace

void Cluster::Load() {
  ++list_version_;
  membership_.Clear();
  attributes_.clear();
  alarms_.clear();
  using Bytes = std::string_view;
  store_.ForEachMeta(MetaKey(MetaTag::kMembership),
                     [&](Bytes /*key*/, Bytes value) { return ParseMessage(value, membership_); });
  store_.ForEachMeta(MetaKey(MetaTag::kAttributes), [&](Bytes key, Bytes value) {
    Decoder id(key);
    return ParseMessage(value, attributes_[id.BigEndian()]) && id.ok();
  });
  store_.ForEachMeta(MetaKey(MetaTag::kAlarm), [&](Bytes key, Bytes /*value*/) {
    Decoder decoder(key);
    const uint64_t member_id = decoder.BigEndian();
    alarms_.emplace(member_id, static_cast<int>(decoder.BigEndian(sizeof(uint32_t))));
    return decoder.ok();
  });
}

bool Cluster::IsMember(uint64_t id) const { return FindMember(membership_, id) != nullptr; }

void Cluster::ChangeMembership(const logpb::MembershipChange& change, std::string& response) {
  ++list_version_;
  membership_ = change.result();
  store_.PutMeta(MetaKey(MetaTag::kMembership), membership_.SerializeAsString());
  std::erase_if(attributes_, [&](const auto& entry) {
    const bool gone = FindMember(membership_, entry.first) == nullptr;
    if (gone) store_.DeleteMeta(MetaKey(MetaTag::kAttributes, entry.first));
    return gone;
  });
  if (change.kind() != logpb::MembershipChange::ADD) {
    ListMembers(response);  // The other responses have the same form as a list.
    return;
  }
  if (const logpb::Member* added = FindMember(membership_, change.member_id())) {
    wire::AppendBytes(response, pb::MemberAddResponse::kMemberFieldNumber,
                      Describe(*added).SerializeAsString());
  }
  AppendMembers(response, pb::MemberAddResponse::kMembersFieldNumber);
}

void Cluster::Publish(uint64_t member_id, const membershippb::Attributes& attributes) {
  if (FindMember(membership_, member_id) == nullptr) return;
  ++list_version_;
  attributes_[member_id] = attributes;
  store_.PutMeta(MetaKey(MetaTag::kAttributes, member_id), attributes.SerializeAsString());
}

void Cluster::ListMembers(std::string& response) const {
  AppendMembers(response, pb::MemberListResponse::kMembersFieldNumber);
}

void Cluster::AppendMembers(std::string& response, uint32_t field) const {
  for (const logpb::Member& member : membership_.members()) {
    wire::AppendBytes(response, field, Describe(member).SerializeAsString());
  }
}

pb::Member Cluster::Describe(const logpb::Member& member) const {
  pb::Member result;
  result.set_id(member.id());
  result.set_name(member.initial_name());
  *result.mutable_peerurls() = member.peer_urls();
  result.set_islearner(member.is_learner());
  result.set_autopromote(member.auto_promote());
  if (const auto published = attributes_.find(member.id()); published != attributes_.end()) {
    result.set_name(published->second.name());
    *result.mutable_clienturls() = published->second.client_urls();
  }
  return result;
}

void Cluster::ListAlarms(int type, std::string& response) const {
  for (const auto& [member_id, its_type] : alarms_) {
    if (type == pb::NONE || type == its_type) AppendAlarm(member_id, its_type, response);
  }
}

absl::Status Cluster::Alarm(const pb::AlarmRequest& request, bool is_bounded,
                            std::string& response) {
  const AlarmKey named{request.memberid(), request.alarm()};
  if (request.action() == pb::AlarmRequest::GET) {
    ListAlarms(named.second, response);
  } else if (request.action() == pb::AlarmRequest::ACTIVATE && named.second != pb::NONE) {
    const bool real =
        FindMember(membership_, named.first) != nullptr && pb::AlarmType_IsValid(named.second);
    if (is_bounded && alarms_.size() >= kAlarmsMax && !real && !alarms_.contains(named)) {
      return absl::ResourceExhaustedError("bulkhead: too many alarms are raised");
    }
    if (alarms_.insert(named).second) store_.PutMeta(AlarmRowKey(named.first, named.second), {});
    AppendAlarm(named.first, named.second, response);
  } else if (request.action() == pb::AlarmRequest::DEACTIVATE && alarms_.erase(named) != 0) {
    store_.DeleteMeta(AlarmRowKey(named.first, named.second));
    AppendAlarm(named.first, named.second, response);
  }
  return absl::OkStatus();
}

bool Cluster::HasAlarm(pb::AlarmType type) const {
  return std::any_of(alarms_.begin(), alarms_.end(),
                     [&](const AlarmKey& alarm) { return alarm.second == type; });
}

uint64_t Cluster::HashAlarms() const {
  uint64_t hash = 0;
  for (const auto& [member_id, type] : alarms_) {
    hash = HashNumbers(hash, {member_id, static_cast<uint64_t>(type)});
  }
  return hash;
}

void Cluster::DescribeAlarms(pb::StatusResponse& status) const {
  for (const auto& [member_id, type] : alarms_) {
    std::string text = member_id == 0 ? "" : "memberID:" + std::to_string(member_id) + " ";
    text += "alarm:";
    text += pb::AlarmType_IsValid(type) ? pb::AlarmType_Name(type) : std::to_string(type);
    status.add_errors(std::move(text));
  }
}

}  // namespace bulkhead::applier
