#pragma once

#include <absl/status/status.h>

#include <string>

#include "tools/ctl/cli/command.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// Fetches a role and prints its permissions.
absl::Status ShowRole(const Globals& globals, Client& client, const std::string& role);

// Makes a change to users or roles, and prints `line` or the answer.
template <typename Response>
absl::Status ChangeAuth(const Globals& globals, const Method& method, const MessageLite& request,
                        const std::string& line) {
  ASSIGN_OR_RETURN(response, AskOnce<Response>(globals.connection, method, request));
  return ShowDone(globals, response, response.header(), line);
}

}  // namespace bulkhead::ctl
