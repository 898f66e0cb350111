#include "tools/ctl/commands/keys.h"

#include <iostream>
#include <memory>

#include "shared/base/flag_text.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/client.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

Formats FormatsOf(const Globals& globals, const pb::RangeResponse& response,
                  bool value_only = false) {
  return {.simple =
              [&globals, &response, value_only] {
                for (const auto& kv : response.kvs()) PrintKeyValue(globals, kv, value_only);
              },
          .fields =
              [&] {
                PrintFields(globals, response.header());
                for (const auto& kv : response.kvs()) PrintFields(globals, kv, "");
                PrintField("More", BoolText(response.more()));
                PrintField("Count", response.count());
              }};
}

Formats FormatsOf(const Globals& globals, const pb::PutResponse& response) {
  return {.simple =
              [&] {
                std::cout << "OK\n";
                if (response.has_prev_kv()) PrintKeyValue(globals, response.prev_kv());
              },
          .fields =
              [&] {
                PrintFields(globals, response.header());
                if (response.has_prev_kv()) PrintFields(globals, response.prev_kv(), "Prev");
              }};
}

Formats FormatsOf(const Globals& globals, const pb::DeleteRangeResponse& response) {
  return {.simple =
              [&] {
                std::cout << response.deleted() << '\n';
                for (const auto& kv : response.prev_kvs()) PrintKeyValue(globals, kv);
              },
          .fields =
              [&] {
                PrintFields(globals, response.header());
                PrintField("Deleted", response.deleted());
                for (const auto& kv : response.prev_kvs()) PrintFields(globals, kv, "Prev");
              }};
}

Formats FormatsOf(const Globals& globals, const pb::ResponseOp& op) {
  if (op.has_response_put()) return FormatsOf(globals, op.response_put());
  if (op.has_response_delete_range()) return FormatsOf(globals, op.response_delete_range());
  return FormatsOf(globals, op.response_range());
}

absl::Status Get(const Globals& globals, const pb::RangeRequest& request, GetOptions options) {
  if (request.count_only() && globals.write_out != "fields")
    return BadArguments("--count-only needs --write-out=fields");
  if (options.value_only && globals.write_out != "simple")
    return BadArguments("--print-value-only needs --write-out=simple");
  ASSIGN_OR_RETURN(client, Client::Open(globals.connection));
  Method method = options.stream ? rpc::kRangeStream : rpc::kRange;
  method.needs_leader = !request.serializable();
  pb::RangeResponse response;
  if (options.stream) {
    pb::RangeStreamResponse piece;
    const auto take = [&] {
      if (globals.write_out == "simple")
        return Show(globals, FormatsOf(globals, piece.range_response(), options.value_only));
      response.MergeFrom(piece.range_response());
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(client->Call(method, request, piece, {.on_message = take}));
  } else {
    RETURN_IF_ERROR(client->Call(method, request, response));
  }
  return Show(globals, response, FormatsOf(globals, response, options.value_only));
}

absl::Status Put(const Globals& globals, const pb::PutRequest& request) {
  ASSIGN_OR_RETURN(response, AskOnce<pb::PutResponse>(globals.connection, rpc::kPut, request));
  return Show(globals, response, FormatsOf(globals, response));
}

absl::Status Delete(const Globals& globals, const pb::DeleteRangeRequest& request) {
  ASSIGN_OR_RETURN(
      response, AskOnce<pb::DeleteRangeResponse>(globals.connection, rpc::kDeleteRange, request));
  return Show(globals, response, FormatsOf(globals, response));
}

absl::Status Compact(const Invocation& call, bool physical) {
  int64_t revision = 0;
  if (!ParseInteger(call.words[0], 10, revision))
    return Exit(kExitError, GoQuote(call.words[0]) + " is not a revision");
  pb::CompactionRequest request;
  request.set_revision(revision);
  request.set_physical(physical);
  RETURN_IF_ERROR(
      AskOnce<pb::CompactionResponse>(call.connection, rpc::kCompact, request).status());
  std::cout << "compacted revision " << revision << '\n';
  return absl::OkStatus();
}

}  // namespace

absl::Status ShowRange(const Globals& globals, const pb::RangeResponse& response) {
  return Show(globals, response, FormatsOf(globals, response));
}

absl::Status ShowTxn(const Globals& globals, const pb::TxnResponse& response) {
  const auto simple = [&] {
    std::cout << (response.succeeded() ? "SUCCESS\n" : "FAILURE\n");
    for (const pb::ResponseOp& op : response.responses()) {
      std::cout << '\n';
      FormatsOf(globals, op).simple();
    }
  };
  const auto fields = [&] {
    PrintFields(globals, response.header());
    PrintField("Succeeded", BoolText(response.succeeded()));
    for (const pb::ResponseOp& op : response.responses()) FormatsOf(globals, op).fields();
  };
  return Show(globals, response, {.simple = simple, .fields = fields});
}

void AddKeyCommands(Command root) {
  AddRequestCommands(root, {Get, Put, Delete});
  const auto physical = std::make_shared<bool>();
  root.Add("compaction", "Discard the history before a revision.")
      .Takes("REVISION", 1, 1)
      .Option("--physical", *physical, "Wait until the old versions have been removed.")
      .Does([physical](const Invocation& call) { return Compact(call, *physical); });
}

}  // namespace bulkhead::ctl
