#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "daemons/applier/store/store.h"
#include "proto/bulkhead/log.pb.h"
#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "proto/etcd/membership.pb.h"
#include "shared/api/unforeseeable.h"

namespace bulkhead::applier {

// The members and the alarms: replicated state. Responses are appended without their headers.
class Cluster {
 public:
  explicit Cluster(Store& store) : store_(store) {}

  void Load();

  const logpb::Membership& membership() const { return membership_; }
  bool IsMember(uint64_t id) const;
  void ChangeMembership(const logpb::MembershipChange& change, std::string& response);
  // Records a member's name and client URLs. Ignored if `member_id` is not a member.
  void Publish(uint64_t member_id, const membershippb::Attributes& attributes);
  void ListMembers(std::string& response) const;
  // Grows whenever the list of members may have changed. It is local, and not stored.
  uint64_t list_version() const { return list_version_; }

  // Once too many alarms are raised, it accepts only those of a known type for a current member.
  absl::Status Alarm(const etcdserverpb::AlarmRequest& request, bool is_bounded,
                     std::string& response);
  // Appends an AlarmResponse with the alarms of this type, or all for NONE.
  void ListAlarms(int type, std::string& response) const;
  bool CanRaiseCorrupt() const {
    return AllowsBothAlarms(membership().etcd_mode().minor()) || !HasAlarm(etcdserverpb::NOSPACE);
  }
  bool HasAlarm(etcdserverpb::AlarmType type) const;
  bool HasAlarm(etcdserverpb::AlarmType type, uint64_t member_id) const {
    return alarms_.contains({member_id, type});
  }
  uint64_t HashAlarms() const;
  // Adds a line to `errors` for each alarm.
  void DescribeAlarms(etcdserverpb::StatusResponse& status) const;

 private:
  using AlarmKey = std::pair<uint64_t, int>;  // Member and type.

  etcdserverpb::Member Describe(const logpb::Member& member) const;
  void AppendMembers(std::string& response, uint32_t field) const;

  Store& store_;
  logpb::Membership membership_;
  std::map<uint64_t, membershippb::Attributes> attributes_;
  std::set<AlarmKey> alarms_;
  uint64_t list_version_ = 0;
};

}  // namespace bulkhead::applier
