#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <iostream>
#include <map>
#include <memory>

#include "shared/base/flag_text.h"
#include "tools/ctl/cli/run.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/keys.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/console.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;
using pb::Compare;

std::string_view Trimmed(std::string_view text) {
  return ToStd(absl::StripAsciiWhitespace(ToAbsl(text)));
}

bool SetTarget(std::string_view target, const std::string& operand, Compare& compare) {
  int64_t number = 0;
  const bool is_number = ParseInteger(operand, target == "lease" ? 16 : 10, number);
  if (target == "val" || target == "value") {
    compare.set_target(Compare::VALUE);
    compare.set_value(operand);
    return true;
  }
  if (target == "ver" || target == "version") {
    compare.set_target(Compare::VERSION);
    compare.set_version(number);
  } else if (target == "c" || target == "create") {
    compare.set_target(Compare::CREATE);
    compare.set_create_revision(number);
  } else if (target == "m" || target == "mod") {
    compare.set_target(Compare::MOD);
    compare.set_mod_revision(number);
  } else if (target == "lease") {
    compare.set_target(Compare::LEASE);
    compare.set_lease(number);
  } else {
    return false;
  }
  return is_number;
}

// TARGET("KEY") OPERATOR "OPERAND"
bool ParseCompare(std::string_view text, Compare& compare) {
  const std::map<std::string_view, Compare::CompareResult> operators = {{"=", Compare::EQUAL},
                                                                        {"!=", Compare::NOT_EQUAL},
                                                                        {"<", Compare::LESS},
                                                                        {">", Compare::GREATER}};
  const size_t open = text.find('(');
  if (open == std::string_view::npos) return false;
  const std::string_view target = text.substr(0, open);
  text = Trimmed(text.substr(open + 1));
  const std::optional<std::string> key = TakeQuoted(text);
  if (!key || !text.starts_with(')')) return false;
  text = Trimmed(text.substr(1));
  const auto result = operators.find(text.substr(0, text.find_first_of(" \t")));
  if (result == operators.end()) return false;
  text = Trimmed(text.substr(result->first.size()));
  const std::optional<std::string> operand = TakeQuoted(text);
  compare.set_key(*key);
  compare.set_result(result->second);
  return operand && SetTarget(target, *operand, compare);
}

absl::Status ParseRequest(const std::string& line, pb::RequestOp& op) {
  const auto words = SplitWords(line);
  if (!words || words->size() < 2) return absl::UnknownError("invalid txn request: " + line);
  const auto keep = [&op](auto place) {
    return [&op, place](const Globals& /*globals*/, const auto& request, auto... /*options*/) {
      *(op.*place)() = request;
      return absl::OkStatus();
    };
  };
  const RequestHandlers handlers{keep(&pb::RequestOp::mutable_request_range),
                                 keep(&pb::RequestOp::mutable_request_put),
                                 keep(&pb::RequestOp::mutable_request_delete_range),
                                 /*may_read_input=*/false};
  absl::Status status = RunLine(*words, [&](Command root) { AddRequestCommands(root, handlers); });
  if (status.ok()) return status;
  return Exit(ExitCode(OrExit(kExitInvalidInput, status)),
              absl::StrCat("invalid txn request: ", line, " (", status.message(), ")"));
}

// A part ends with an empty line. Input that was cut short must not be committed.
absl::Status ReadPart(const char* prompt, bool is_interactive,
                      const std::function<absl::Status(const std::string&)>& take) {
  if (is_interactive) std::cout << prompt << '\n' << std::flush;
  while (true) {
    ASSIGN_OR_RETURN(line, ReadLine());
    if (Trimmed(line).empty()) return absl::OkStatus();
    RETURN_IF_ERROR(take(std::string(Trimmed(line))));
  }
}

absl::Status ReadTxn(bool is_interactive, pb::TxnRequest& txn) {
  RETURN_IF_ERROR(ReadPart("compares:", is_interactive, [&](const std::string& line) {
    if (ParseCompare(line, *txn.add_compare())) return absl::OkStatus();
    return absl::UnknownError("malformed comparison: " + line +
                              " (write it as mod(\"key\") > \"0\")");
  }));
  RETURN_IF_ERROR(
      ReadPart("success requests (get, put, del):", is_interactive,
               [&](const auto& line) { return ParseRequest(line, *txn.add_success()); }));
  return ReadPart("failure requests (get, put, del):", is_interactive,
                  [&](const auto& line) { return ParseRequest(line, *txn.add_failure()); });
}

}  // namespace

void AddTxnCommand(Command root) {
  const auto is_interactive = std::make_shared<bool>();
  root.Add("txn", "Run the transaction on standard input.")
      .Details(
          "It has three parts, each ended by an empty line: comparisons, the requests to run if "
          "all "
          "of them hold, and the requests to run otherwise.\n\n"
          "A comparison is value, version, create, mod or lease, of a key, with =, !=, < or >:\n\n"
          "  mod(\"key\") > \"0\"\n\n"
          "A request is get, put or del, with that command's arguments and flags:\n\n"
          "  put key \"a value\\n\" --prev-kv")
      .Option("-i,--interactive", *is_interactive, "Prompt for each part.")
      .Does([is_interactive](const Invocation& call) {
        ASSIGN_OR_RETURN(client, Client::Open(call.connection));
        pb::TxnRequest request;
        RETURN_IF_ERROR(OrExit(kExitInvalidInput, ReadTxn(*is_interactive, request)));
        ASSIGN_OR_RETURN(response, client->Ask<pb::TxnResponse>(rpc::kTxn, request));
        return ShowTxn(call, response);
      });
}

}  // namespace bulkhead::ctl
