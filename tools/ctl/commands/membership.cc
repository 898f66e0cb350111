#include "tools/ctl/commands/membership.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <iostream>
#include <memory>

#include "proto/etcd/cluster.pb.h"
#include "shared/base/flag_text.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/replacement.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/box_table.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

struct Flags {
  std::string peer_urls;
  bool is_learner = false;
  bool auto_promote = false;
  std::string name;
  std::string consistency = "l";
};

absl::Status SetPeerUrls(const std::string& list, auto& request) {
  if (list.empty()) return BadArguments("--peer-urls is required");
  for (const absl::string_view url : absl::StrSplit(list, ',')) {
    RETURN_IF_ERROR(Url::Parse(ToStd(absl::StripAsciiWhitespace(url))).status());
    request.add_peerurls(std::string(url));
  }
  return absl::OkStatus();
}

absl::Status ShowChange(const Globals& globals, const auto& response, uint64_t id,
                        const char* change, const std::string& more = "") {
  const auto simple = [&] {
    std::cout << absl::StrFormat("Member %16x %s cluster %16x\n", id, change,
                                 response.header().cluster_id())
              << more;
  };
  return Show(globals, response,
              {.simple = simple, .json = [&] { return Json(response, globals.hex); }});
}

absl::Status ShowAdded(const Globals& globals, const std::string& name,
                       const pb::MemberAddRequest& request, const pb::MemberAddResponse& response) {
  const pb::Member& added = response.member();
  if (request.autopromote() && !added.autopromote()) {
    Warn("the member that took this call does not know --auto-promote, so run `member promote " +
         IdText(added.id()) + "` once the learner has caught up");
  }
  std::vector<std::string> cluster;
  for (const pb::Member& member : response.members()) {
    for (const std::string& url : member.peerurls())
      cluster.push_back(absl::StrCat(member.id() == added.id() ? name : member.name(), "=", url));
  }
  return ShowChange(
      globals, response, added.id(), added.islearner() ? "added as learner to" : "added to",
      absl::StrCat(
          "\nETCD_NAME=", GoQuote(name),
          "\nETCD_INITIAL_CLUSTER=", GoQuote(absl::StrJoin(cluster, ",")),
          "\nETCD_INITIAL_ADVERTISE_PEER_URLS=", GoQuote(absl::StrJoin(request.peerurls(), ",")),
          "\nETCD_INITIAL_CLUSTER_STATE=\"existing\"\n"));
}

absl::Status Add(const Invocation& call, const Flags& flags) {
  if (flags.auto_promote && !flags.is_learner)
    return BadArguments("--auto-promote needs --learner");
  pb::MemberAddRequest request;
  RETURN_IF_ERROR(SetPeerUrls(flags.peer_urls, request));
  request.set_islearner(flags.is_learner);
  request.set_autopromote(flags.auto_promote);
  ASSIGN_OR_RETURN(response,
                   AskOnce<pb::MemberAddResponse>(call.connection, rpc::kMemberAdd, request));
  return ShowAdded(call, call.words[0], request, response);
}

absl::Status Replace(const Invocation& call, const Flags& flags) {
  if (call.write_out != "simple" && call.write_out != "json")
    return BadArguments("member replace can write out simple or json");
  ASSIGN_OR_RETURN(id, ParseMemberId(call.words[0]));
  Successor successor{.name = flags.name};
  if (!flags.peer_urls.empty()) RETURN_IF_ERROR(SetPeerUrls(flags.peer_urls, successor.request));
  ASSIGN_OR_RETURN(target, Target::Resolve(call.connection));
  ASSIGN_OR_RETURN(response, ReplaceMember(target, id, successor));
  RETURN_IF_ERROR(ShowAdded(call, successor.name, successor.request, response));
  std::cerr << '\n'
            << Wrap("",
                    absl::StrCat("Start the successor with these settings, and with an empty data "
                                 "directory and --wal-dir. ",
                                 response.member().autopromote()
                                     ? "It becomes a voter by itself once it has caught up."
                                     : "It stays a learner until `member promote`."));
  return absl::OkStatus();
}

template <typename Response>
absl::Status Change(const Invocation& call, const Method& method, auto request,
                    const char* change) {
  ASSIGN_OR_RETURN(id, ParseMemberId(call.words[0]));
  request.set_id(id);
  ASSIGN_OR_RETURN(response, AskOnce<Response>(call.connection, method, request));
  return ShowChange(call, response, id, change);
}

absl::Status Update(const Invocation& call, const Flags& flags) {
  pb::MemberUpdateRequest request;
  RETURN_IF_ERROR(SetPeerUrls(flags.peer_urls, request));
  return Change<pb::MemberUpdateResponse>(call, rpc::kMemberUpdate, request, "updated in");
}

absl::Status List(const Invocation& call, const Flags& flags) {
  ASSIGN_OR_RETURN(serializable, IsSerializable(flags.consistency));
  pb::MemberListRequest request;
  request.set_linearizable(!serializable);
  Method method = rpc::kMemberList;
  method.needs_leader = !serializable;
  ASSIGN_OR_RETURN(list, AskOnce<pb::MemberListResponse>(call.connection, method, request));
  Rows rows;
  for (const pb::Member& member : list.members()) {
    rows.push_back({IdText(member.id()), member.name().empty() ? "unstarted" : "started",
                    member.name(), absl::StrJoin(member.peerurls(), ","),
                    absl::StrJoin(member.clienturls(), ","), BoolText(member.islearner())});
  }
  const auto fields = [&] {
    PrintFields(call, list.header());
    for (const pb::Member& member : list.members()) {
      PrintIdField(call, "ID", member.id());
      PrintField("Name", GoQuote(member.name()));
      for (const std::string& url : member.peerurls()) PrintField("PeerURL", GoQuote(url));
      for (const std::string& url : member.clienturls()) PrintField("ClientURL", GoQuote(url));
      PrintField("IsLearner", BoolText(member.islearner()));
      std::cout << '\n';
    }
  };
  const auto table = [&] {
    std::cout << BoxTable({"ID", "STATUS", "NAME", "PEER ADDRS", "CLIENT ADDRS", "IS LEARNER"},
                          rows);
  };
  return Show(call, list,
              {[&] { PrintRows(rows); }, fields, table, [&] { return Json(list, call.hex); }});
}

}  // namespace

absl::StatusOr<uint64_t> ParseMemberId(const std::string& text) {
  if (uint64_t id = 0; ParseInteger(text, 16, id)) return id;
  return BadArguments(GoQuote(text) + " is not a member id, which is hexadecimal");
}

absl::StatusOr<std::vector<std::string>> ChooseEndpoints(const Target& target, bool whole_cluster) {
  if (!whole_cluster) return target.flags.endpoints;
  pb::MemberListRequest request;
  request.set_linearizable(true);
  const auto list = AskOnce<pb::MemberListResponse>(target, rpc::kMemberList, request);
  if (!list.ok()) {
    return Exit(kExitError,
                absl::StrCat("failed to fetch endpoints from etcd cluster member list: ",
                             list.status().message()));
  }
  std::vector<std::string> endpoints;
  for (const pb::Member& member : list->members())
    endpoints.insert(endpoints.end(), member.clienturls().begin(), member.clienturls().end());
  return endpoints;
}

void AddMemberCommands(Command root) {
  const auto flags = std::make_shared<Flags>();
  Command member = root.Add("member", "List, add and remove members.");
  member.Add("add", "Announce a new member, and print the settings to start it with.")
      .Takes("NAME", 1, 1)
      .Option("--peer-urls", flags->peer_urls, "Its peer URLs, with commas between.")
      .Option("--learner", flags->is_learner, "It does not vote until it is promoted.")
      .Option("--auto-promote", flags->auto_promote,
              "The cluster promotes the learner once it has caught up.")
      .Does([flags](const Invocation& call) { return Add(call, *flags); });
  member.Add("remove", "Take a member out of the cluster for good.")
      .Takes("MEMBER_ID", 1, 1)
      .Does([](const Invocation& call) {
        return Change<pb::MemberRemoveResponse>(call, rpc::kMemberRemove, pb::MemberRemoveRequest(),
                                                "removed from");
      });
  member.Add("update", "Change a member's peer URLs.")
      .Takes("MEMBER_ID", 1, 1)
      .Option("--peer-urls", flags->peer_urls, "The new URLs, with commas between.")
      .Does([flags](const Invocation& call) { return Update(call, *flags); });
  member
      .Add("list",
           "Print each member's id, state, name, peer and client URLs, and if it is a learner.")
      .IgnoresWords()
      .Option("--consistency", flags->consistency, "l is linearizable. s needs no quorum.")
      .Choices({"l", "s"})
      .Does([flags](const Invocation& call) { return List(call, *flags); });
  member.Add("promote", "Make a learner that has caught up a voter.")
      .Takes("MEMBER_ID", 1, 1)
      .Does([](const Invocation& call) {
        return Change<pb::MemberPromoteResponse>(call, rpc::kMemberPromote,
                                                 pb::MemberPromoteRequest(), "promoted in");
      });
  member.Section("Commands", /*is_etcdctls=*/false)
      .Add("replace", "Remove a member if that is safe, and announce its successor.")
      .Takes("MEMBER_ID", 1, 1)
      .Option("--name", flags->name, "The successor's name. By default, the same.")
      .Option("--peer-urls", flags->peer_urls, "Its peer URLs. By default, the same.")
      .Does([flags](const Invocation& call) { return Replace(call, *flags); });
}

}  // namespace bulkhead::ctl
