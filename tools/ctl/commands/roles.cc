#include "tools/ctl/commands/roles.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <iostream>
#include <memory>

#include "proto/etcd/auth.pb.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using authpb::Permission;

struct RangeFlags {
  Command& AddTo(Command& command) {
    return command.Option("--prefix", prefix, "Every key that begins with KEY.")
        .Option("--from-key", from_key, "Every key from KEY on, in byte order.");
  }

  // KEY is words[at]. An empty one is the least key.
  absl::Status Apply(const std::vector<std::string>& words, size_t at, auto& range) const {
    const std::string& key = words[at];
    const bool has_end = words.size() > at + 1 && !key.empty();
    if (prefix && from_key) return BadArguments("give --prefix or --from-key, not both");
    if (has_end && (prefix || from_key))
      return BadArguments("RANGE_END cannot go with --prefix or --from-key");
    range.set_key(key.empty() ? kNoEnd : key);
    if (has_end) range.set_range_end(words[at + 1]);
    if (prefix) range.set_range_end(PrefixEnd(key));
    if (from_key) range.set_range_end(kNoEnd);
    return absl::OkStatus();
  }

  bool prefix = false;
  bool from_key = false;
};

std::string RangeText(const std::string& key, const std::string& end) {
  return absl::StrCat("[", key, ", ", end == kNoEnd ? "<open ended>" : end + ")");
}

void PrintPermissions(const pb::AuthRoleGetResponse& role, Permission::Type kind) {
  for (const Permission& each : role.perm()) {
    if (each.permtype() != kind && each.permtype() != Permission::READWRITE) continue;
    const std::string& key = each.key();
    std::cout << '\t' << (each.range_end().empty() ? key : RangeText(key, each.range_end()));
    if (!key.empty() && each.range_end() == PrefixEnd(key)) std::cout << " (prefix " << key << ')';
    std::cout << '\n';
  }
}

absl::Status List(const Globals& globals) {
  ASSIGN_OR_RETURN(list, AskOnce<pb::AuthRoleListResponse>(globals.connection, rpc::kRoleList,
                                                           pb::AuthRoleListRequest()));
  const auto simple = [&] {
    for (const std::string& role : list.roles()) std::cout << role << '\n';
  };
  const auto fields = [&] {
    PrintFields(globals, list.header());
    std::cout << "\"Roles\" :";
    for (const std::string& role : list.roles()) std::cout << ' ' << GoQuote(role);
    std::cout << '\n';
  };
  return Show(globals, list, {.simple = simple, .fields = fields});
}

absl::Status Grant(const Invocation& call, const RangeFlags& range) {
  Permission::Type kind = Permission::READ;
  if (!Permission::Type_Parse(absl::AsciiStrToUpper(call.words[1]), &kind))
    return BadArguments("invalid permission type: " + call.words[1]);
  pb::AuthRoleGrantPermissionRequest request;
  request.set_name(call.words[0]);
  request.mutable_perm()->set_permtype(kind);
  RETURN_IF_ERROR(range.Apply(call.words, 2, *request.mutable_perm()));
  return ChangeAuth<pb::AuthRoleGrantPermissionResponse>(call, rpc::kRoleGrantPermission, request,
                                                         "Role " + request.name() + " updated");
}

absl::Status Revoke(const Invocation& call, const RangeFlags& range) {
  pb::AuthRoleRevokePermissionRequest request;
  request.set_role(call.words[0]);
  RETURN_IF_ERROR(range.Apply(call.words, 1, request));
  const std::string& key = call.words[1];
  const std::string& end = request.range_end();
  return ChangeAuth<pb::AuthRoleRevokePermissionResponse>(
      call, rpc::kRoleRevokePermission, request,
      absl::StrCat("Permission of ", end.empty() ? "key " + key : "range " + RangeText(key, end),
                   " is revoked from role ", request.role()));
}

}  // namespace

absl::Status ShowRole(const Globals& globals, Client& client, const std::string& role) {
  pb::AuthRoleGetRequest request;
  request.set_role(role);
  ASSIGN_OR_RETURN(response, client.Ask<pb::AuthRoleGetResponse>(rpc::kRoleGet, request));
  const auto simple = [&] {
    pb::AuthRoleGetResponse shown = response;
    if (role == "root" && shown.perm().empty()) {  // As etcd before 3.5 answers.
      Permission& everything = *shown.add_perm();
      everything.set_permtype(Permission::READWRITE);
      everything.set_range_end(kNoEnd);
    }
    std::cout << "Role " << role << "\nKV Read:\n";
    PrintPermissions(shown, Permission::READ);
    std::cout << "KV Write:\n";
    PrintPermissions(shown, Permission::WRITE);
  };
  const auto fields = [&] {
    PrintFields(globals, response.header());
    for (const Permission& each : response.perm()) {
      PrintField("PermType", " " + Permission::Type_Name(each.permtype()));
      PrintField("Key", GoQuote(each.key()));
      PrintField("RangeEnd", GoQuote(each.range_end()));
    }
  };
  return Show(globals, response, {.simple = simple, .fields = fields});
}

void AddRoleCommands(Command root) {
  Command role = root.Add("role", "Manage roles, which permit reading and writing ranges of keys.");
  role.Add("add", "Make a role with no permissions.")
      .Takes("ROLE", 1, 1)
      .Does([](const Invocation& call) {
        pb::AuthRoleAddRequest request;
        request.set_name(call.words[0]);
        return ChangeAuth<pb::AuthRoleAddResponse>(call, rpc::kRoleAdd, request,
                                                   "Role " + request.name() + " created");
      });
  role.Add("delete", "Delete a role, and take it from its users.")
      .Takes("ROLE", 1, 1)
      .Does([](const Invocation& call) {
        pb::AuthRoleDeleteRequest request;
        request.set_role(call.words[0]);
        return ChangeAuth<pb::AuthRoleDeleteResponse>(call, rpc::kRoleDelete, request,
                                                      "Role " + request.role() + " deleted");
      });
  role.Add("get", "Print a role's permissions.")
      .Takes("ROLE", 1, 1)
      .Does([](const Invocation& call) {
        ASSIGN_OR_RETURN(client, Client::Open(call.connection));
        return ShowRole(call, *client, call.words[0]);
      });
  role.Add("list", "List the roles.").Does(List);
  const auto range = std::make_shared<RangeFlags>();
  range
      ->AddTo(role.Add("grant-permission", "Let a role use a key or a range.")
                  .Takes("ROLE read|write|readwrite KEY [RANGE_END]", 3, Command::kAny))
      .Does([range](const Invocation& call) { return Grant(call, *range); });
  range
      ->AddTo(role.Add("revoke-permission", "Take back a permission, named as it was granted.")
                  .Takes("ROLE KEY [RANGE_END]", 2, Command::kAny))
      .Does([range](const Invocation& call) { return Revoke(call, *range); });
}

}  // namespace bulkhead::ctl
