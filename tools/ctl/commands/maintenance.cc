#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <memory>

#include "proto/etcd/maintenance.pb.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/membership.h"
#include "tools/ctl/offline/offline_commands.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

absl::Status ShowAlarms(const Globals& globals, const pb::AlarmResponse& response) {
  const auto simple = [&] {
    for (const pb::AlarmMember& alarm : response.alarms()) {
      if (alarm.memberid() != 0) std::cout << "memberID:" << alarm.memberid() << ' ';
      std::cout << "alarm:" << pb::AlarmType_Name(alarm.alarm()) << '\n';
    }
  };
  const auto fields = [&] {
    PrintFields(globals, response.header());
    for (const pb::AlarmMember& alarm : response.alarms()) {
      PrintIdField(globals, "MemberID", alarm.memberid());
      PrintField("AlarmType", pb::AlarmType_Name(alarm.alarm()));
      std::cout << '\n';
    }
  };
  return Show(globals, response, {.simple = simple, .fields = fields});
}

absl::Status Alarms(const Globals& globals, bool disarm) {
  ASSIGN_OR_RETURN(client, Client::Open(globals.connection));
  ASSIGN_OR_RETURN(raised, client->Ask<pb::AlarmResponse>(rpc::kAlarmList, pb::AlarmRequest()));
  if (!disarm) return ShowAlarms(globals, raised);
  pb::AlarmResponse cleared;
  for (const pb::AlarmMember& alarm : raised.alarms()) {
    pb::AlarmRequest request;
    request.set_action(pb::AlarmRequest::DEACTIVATE);
    request.set_memberid(alarm.memberid());
    request.set_alarm(alarm.alarm());
    ASSIGN_OR_RETURN(response, client->Ask<pb::AlarmResponse>(rpc::kAlarmDisarm, request));
    cleared.mutable_alarms()->MergeFrom(response.alarms());
  }
  return ShowAlarms(globals, cleared);
}

struct DefragFlags {
  bool whole_cluster = false;
  std::string data_dir;
};

// One member at a time, since an etcd member serves nothing while it defragments.
absl::Status Defragment(const Globals& globals, const DefragFlags& flags) {
  if (!flags.data_dir.empty()) {
    return flags.whole_cluster ? BadArguments("give --cluster or --data-dir, not both")
                               : DefragOffline(flags.data_dir);
  }
  ASSIGN_OR_RETURN(target, Target::Resolve(globals.connection));
  ASSIGN_OR_RETURN(endpoints, ChooseEndpoints(target, flags.whole_cluster));
  absl::Status outcome;
  for (const std::string& endpoint : endpoints) {
    ASSIGN_OR_RETURN(client, Client::Open(target.At(endpoint)));
    const TimePoint start = Clock::now();
    const auto response =
        client->Ask<pb::DefragmentResponse>(rpc::kDefragment, pb::DefragmentRequest());
    const std::string member =
        absl::StrCat("etcd member[", endpoint, "]. took ", DurationText(Clock::now() - start));
    if (response.ok()) {
      std::cout << "Finished defragmenting " << member << '\n' << std::flush;
    } else {
      std::cerr << "Failed to defragment " << member << ". (" << response.status().message()
                << ")\n";
      outcome = Exit(kExitError);
    }
  }
  return outcome;
}

absl::Status MoveLeader(const Invocation& call) {
  ASSIGN_OR_RETURN(successor, ParseMemberId(call.words[0]));
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  const std::vector<std::string>& endpoints = target.flags.endpoints;
  absl::Status unanswered;
  for (const std::string& endpoint : endpoints) {
    const auto status =
        AskOnce<pb::StatusResponse>(target.At(endpoint), rpc::kStatus, pb::StatusRequest());
    unanswered.Update(status.status());
    if (!status.ok() || status->leader() != status->header().member_id()) continue;
    pb::MoveLeaderRequest request;
    request.set_targetid(successor);
    ASSIGN_OR_RETURN(
        response, AskOnce<pb::MoveLeaderResponse>(target.At(endpoint), rpc::kMoveLeader, request));
    const auto simple = [&] {
      std::cout << "Leadership transferred from " << IdText(status->leader()) << " to "
                << IdText(successor) << '\n';
    };
    return Show(call, response, {.simple = simple});
  }
  RETURN_IF_ERROR(unanswered);
  return BadArguments(
      absl::StrCat("no leader endpoint given at [", absl::StrJoin(endpoints, " "), "]"));
}

Action Downgrade(pb::DowngradeRequest::DowngradeAction action, const char* verb) {
  return [action, verb](const Invocation& call) {
    pb::DowngradeRequest request;
    request.set_action(action);
    if (action != pb::DowngradeRequest::CANCEL) {
      if (call.words[0].empty()) return BadArguments("VERSION is empty");
      request.set_version(call.words[0]);
    }
    ASSIGN_OR_RETURN(response,
                     AskOnce<pb::DowngradeResponse>(call.connection, rpc::kDowngrade, request));
    const auto simple = [&] {
      std::cout << "Downgrade " << verb << " success, cluster version " << response.version()
                << '\n';
    };
    return Show(call, response, {.simple = simple});
  };
}

}  // namespace

void AddMaintenanceCommands(Command root) {
  Command alarm = root.Add("alarm", "See and clear the NOSPACE and CORRUPT alarms.");
  alarm.Add("disarm", "Clear every alarm.").Does([](const Globals& globals) {
    return Alarms(globals, true);
  });
  alarm.Add("list", "List the alarms.").Does([](const Globals& globals) {
    return Alarms(globals, false);
  });

  const auto flags = std::make_shared<DefragFlags>();
  root.Add("defrag", "Give each endpoint's free space back to its file system.")
      .IgnoresWords()
      .Option("--cluster", flags->whole_cluster, kClusterHelp)
      .Option("--data-dir", flags->data_dir, "Work on this stopped member's files instead.")
      .NotEmpty()
      .Does([flags](const Globals& globals) { return Defragment(globals, *flags); });

  root.Add("move-leader",
           "Make another member the leader. The endpoints must include the present one.")
      .Takes("MEMBER_ID", 1, 1)
      .Does(MoveLeader);

  Command downgrade = root.Add("downgrade", "Lower the cluster's version by one minor release.");
  downgrade.Add("validate", "Check that the cluster could go down to a version.")
      .Takes("VERSION", 1, 1)
      .Does(Downgrade(pb::DowngradeRequest::VALIDATE, "validate"));
  downgrade.Add("enable", "Begin going down to a version.")
      .Takes("VERSION", 1, 1)
      .Does(Downgrade(pb::DowngradeRequest::ENABLE, "enable"));
  downgrade.Add("cancel", "Give up a downgrade.")
      .IgnoresWords()
      .Does(Downgrade(pb::DowngradeRequest::CANCEL, "cancel"));
}

}  // namespace bulkhead::ctl
