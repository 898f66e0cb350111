#pragma once

#include <cstdint>
#include <string>

#include "daemons/applier/read/response.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/wire.h"
#include "shared/ipc/messages.h"

namespace bulkhead::applier {

// The port to Raft, and what Raft has said about this member.
struct RaftLink {
  bool leading() const { return role.leader != 0 && role.leader == role.member_id; }

  Header MakeHeader(int64_t revision) const {
    return {role.cluster_id, role.member_id, revision, role.term};
  }

  // Dropped while there is no Raft process.
  template <typename T>
  void Send(const T& header, std::initializer_list<std::string_view> payload = {}) const {
    if (port != nullptr) port->Send(header, payload);
  }

  // Proposes an InternalRaftRequest with `request` in `field`, in this term. It may be lost.
  template <typename Request>
  void Propose(uint32_t field, const Request& request) const {
    std::string payload;
    wire::AppendBytes(payload, field, request.SerializeAsString());
    Send(ipc::Propose{.request = 0, .term = role.term}, {payload});
  }

  // Member 0 stands for the whole cluster. It may be lost.
  void SetCorruptAlarm(uint64_t member, bool raised) const {
    using Alarm = etcdserverpb::AlarmRequest;
    Alarm alarm;
    alarm.set_action(raised ? Alarm::ACTIVATE : Alarm::DEACTIVATE);
    alarm.set_memberid(member);
    alarm.set_alarm(etcdserverpb::CORRUPT);
    Propose(etcdserverpb::InternalRaftRequest::kAlarmFieldNumber, alarm);
  }

  // Sends a notepb.Note to another member's applier. It may be lost.
  template <typename Note>
  void SendNote(uint64_t member, const Note& note) const {
    if (port != nullptr && port->HasRoom())
      port->Send(ipc::Note{member}, {note.SerializeAsString()});
  }

  ipc::Port* port = nullptr;
  ipc::Role role{};  // With the highest `commit` heard of.
};

}  // namespace bulkhead::applier
