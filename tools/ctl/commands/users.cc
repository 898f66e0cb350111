#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <iostream>
#include <memory>

#include "proto/etcd/auth.pb.h"
#include "shared/api/auth_errors.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/roles.h"
#include "tools/ctl/text/console.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

constexpr const char* kInteractiveHelp =
    "Ask for the password twice. If false, it is the first word of standard input.";

struct Flags {
  bool is_interactive = true;
  std::string password;
  bool no_password = false;
  bool detail = false;
};

absl::StatusOr<std::string> ReadNewPassword(const std::string& user, bool is_interactive) {
  if (!is_interactive) {
    ASSIGN_OR_RETURN(line, ReadLine(/*accept_unfinished=*/true));
    absl::StripAsciiWhitespace(&line);
    const size_t space = line.find_first_of(" \t");
    if (space != std::string::npos) Warn("the password is only the first word of the input");
    return line.substr(0, space);
  }
  ASSIGN_OR_RETURN(first, AskPassword("Password of " + user + ": "));
  if (first.empty()) return BadArguments("empty password");
  ASSIGN_OR_RETURN(second, AskPassword("Type password of " + user + " again for confirmation: "));
  if (first != second) return BadArguments("the two passwords differ");
  return first;
}

absl::Status Add(const Invocation& call, const Flags& flags) {
  const std::string& word = call.words[0];
  const size_t colon = word.find(':');
  pb::AuthUserAddRequest request;
  request.set_name(word);
  request.mutable_options()->set_no_password(flags.no_password);
  if (flags.no_password || !flags.password.empty()) {
    if (!flags.no_password) request.set_password(flags.password);
  } else if (colon != std::string::npos) {
    if (colon == 0) return BadArguments("the user's name is empty");
    request.set_name(word.substr(0, colon));
    request.set_password(word.substr(colon + 1));
  } else {
    ASSIGN_OR_RETURN(password, ReadNewPassword(word, flags.is_interactive));
    request.set_password(password);
  }
  return ChangeAuth<pb::AuthUserAddResponse>(call, rpc::kUserAdd, request,
                                             "User " + request.name() + " created");
}

absl::Status Delete(const Invocation& call) {
  pb::AuthUserDeleteRequest request;
  request.set_name(call.words[0]);
  return ChangeAuth<pb::AuthUserDeleteResponse>(call, rpc::kUserDelete, request,
                                                "User " + request.name() + " deleted");
}

absl::Status Get(const Invocation& call, const Flags& flags) {
  pb::AuthUserGetRequest request;
  request.set_name(call.words[0]);
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  ASSIGN_OR_RETURN(user, client->Ask<pb::AuthUserGetResponse>(rpc::kUserGet, request));
  if (!flags.detail) {
    const auto simple = [&] {
      std::cout << "User: " << request.name() << "\nRoles:";
      for (const std::string& role : user.roles()) std::cout << ' ' << role;
      std::cout << '\n';
    };
    return Show(call, user, {.simple = simple});
  }
  std::cout << "User: " << request.name() << '\n';
  for (const std::string& role : user.roles()) {
    std::cout << '\n';
    RETURN_IF_ERROR(ShowRole(call, *client, role));
  }
  return absl::OkStatus();
}

absl::Status List(const Globals& globals) {
  ASSIGN_OR_RETURN(list, AskOnce<pb::AuthUserListResponse>(globals.connection, rpc::kUserList,
                                                           pb::AuthUserListRequest()));
  const auto simple = [&] {
    for (const std::string& user : list.users()) std::cout << user << '\n';
  };
  return Show(globals, list, {.simple = simple});
}

absl::Status ChangePassword(const Invocation& call, const Flags& flags) {
  ASSIGN_OR_RETURN(password, ReadNewPassword(call.words[0], flags.is_interactive));
  pb::AuthUserChangePasswordRequest request;
  request.set_name(call.words[0]);
  request.set_password(password);
  return ChangeAuth<pb::AuthUserChangePasswordResponse>(call, rpc::kUserChangePassword, request,
                                                        "Password updated");
}

pb::AuthUserGrantRoleRequest RoleGrant(const std::string& user, const std::string& role) {
  pb::AuthUserGrantRoleRequest request;
  request.set_user(user);
  request.set_role(role);
  return request;
}

absl::Status GrantRole(const Invocation& call) {
  return ChangeAuth<pb::AuthUserGrantRoleResponse>(
      call, rpc::kUserGrantRole, RoleGrant(call.words[0], call.words[1]),
      absl::StrCat("Role ", call.words[1], " is granted to user ", call.words[0]));
}

absl::Status RevokeRole(const Invocation& call) {
  pb::AuthUserRevokeRoleRequest request;
  request.set_name(call.words[0]);
  request.set_role(call.words[1]);
  return ChangeAuth<pb::AuthUserRevokeRoleResponse>(
      call, rpc::kUserRevokeRole, request,
      absl::StrCat("Role ", request.role(), " is revoked from user ", request.name()));
}

absl::Status Enable(const Globals& globals) {
  ASSIGN_OR_RETURN(client, Client::Open(globals.connection));
  const auto enable = [&] {
    return client->Ask<pb::AuthEnableResponse>(rpc::kAuthEnable, pb::AuthEnableRequest()).status();
  };
  absl::Status status = enable();
  if (status == errors::kNoRootRole.status()) {
    pb::AuthRoleAddRequest role;
    role.set_name("root");
    RETURN_IF_ERROR(client->Ask<pb::AuthRoleAddResponse>(rpc::kRoleAdd, role).status());
    RETURN_IF_ERROR(
        client->Ask<pb::AuthUserGrantRoleResponse>(rpc::kUserGrantRole, RoleGrant("root", "root"))
            .status());
    status = enable();
  }
  if (status.ok()) std::cout << "Authentication Enabled\n";
  return status;
}

absl::Status Disable(const Globals& globals) {
  const auto response = AskOnce<pb::AuthDisableResponse>(globals.connection, rpc::kAuthDisable,
                                                         pb::AuthDisableRequest());
  if (response.ok()) std::cout << "Authentication Disabled\n";
  return response.status();
}

absl::Status ShowStatus(const Globals& globals) {
  ASSIGN_OR_RETURN(status, AskOnce<pb::AuthStatusResponse>(globals.connection, rpc::kAuthStatus,
                                                           pb::AuthStatusRequest()));
  const auto simple = [&] {
    std::cout << "Authentication Status: " << BoolText(status.enabled())
              << "\nAuthRevision: " << status.authrevision() << '\n';
  };
  return Show(globals, status, {.simple = simple});
}

}  // namespace

void AddAuthCommands(Command root) {
  Command auth = root.Add("auth", "Turn authentication on and off.");
  auth.Add("enable", "Turn it on. The user root must exist, and is given the role root.")
      .Does(Enable);
  auth.Add("disable", "Turn it off.").Does(Disable);
  auth.Add("status", "Print whether it is on.").Does(ShowStatus);
}

void AddUserCommands(Command root) {
  const auto flags = std::make_shared<Flags>();
  Command user = root.Add("user", "Manage users and their passwords.");
  user.Add("add", "Make a user.")
      .Takes("USER[:PASSWORD]", 1, 1)
      .Option("--interactive", flags->is_interactive, kInteractiveHelp)
      .Option("--new-user-password", flags->password, "The password. USER may then hold a colon.")
      .Option("--no-password", flags->no_password,
              "The user is known only by a certificate's common name.")
      .Does([flags](const Invocation& call) { return Add(call, *flags); });
  user.Add("delete", "Delete a user.").Takes("USER", 1, 1).Does(Delete);
  user.Add("get", "Print a user's roles.")
      .Takes("USER", 1, 1)
      .Option("--detail", flags->detail, "Also print each role's permissions.")
      .Does([flags](const Invocation& call) { return Get(call, *flags); });
  user.Add("list", "List the users.").Does(List);
  user.Add("passwd", "Change a user's password.")
      .Takes("USER", 1, 1)
      .Option("--interactive", flags->is_interactive, kInteractiveHelp)
      .Does([flags](const Invocation& call) { return ChangePassword(call, *flags); });
  user.Add("grant-role", "Give a user a role.").Takes("USER ROLE", 2, 2).Does(GrantRole);
  user.Add("revoke-role", "Take a role from a user.").Takes("USER ROLE", 2, 2).Does(RevokeRole);
}

}  // namespace bulkhead::ctl
