#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <memory>

#include "shared/api/errors.h"
#include "shared/base/flag_text.h"
#include "tools/ctl/cli/output.h"
#include "tools/ctl/client/session.h"
#include "tools/ctl/commands/commands.h"
#include "tools/ctl/commands/requests.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

namespace pb = etcdserverpb;

// In JSON these answers have the header's fields among their own. In protobuf they are only the
// header.
absl::Status ShowLease(const Globals& globals, const pb::ResponseHeader& header,
                       const std::string& text, const std::string& json_fields,
                       const std::function<void()>& print_fields) {
  const auto json = [&] {
    std::string out = Json(header);
    out.pop_back();
    return absl::StrCat(out, out.size() > 1 ? "," : "", json_fields, "}");
  };
  const auto fields = [&] {
    PrintFields(globals, header);
    print_fields();
  };
  return Show(globals, header,
              {.simple = [&] { std::cout << text; }, .fields = fields, .json = json});
}

void PrintIdAndTtl(const Globals& globals, const auto& response) {
  PrintLeaseField(globals, "ID", response.id());
  PrintField("TTL", response.ttl());
}

absl::Status Failed(const char* verb, const absl::Status& status) {
  return Exit(kExitError, absl::StrCat("failed to ", verb, " lease (", status.message(), ")"));
}

absl::Status Grant(const Invocation& call) {
  int64_t ttl = 0;
  if (!ParseInteger(call.words[0], 10, ttl))
    return BadArguments(GoQuote(call.words[0]) + " is not a number of seconds");
  pb::LeaseGrantRequest request;
  request.set_ttl(ttl);
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  const auto lease = client->Ask<pb::LeaseGrantResponse>(rpc::kLeaseGrant, request);
  if (!lease.ok()) return Failed("grant", lease.status());
  return ShowLease(
      call, lease->header(),
      absl::StrCat("lease ", LeaseText(lease->id()), " granted with TTL(", lease->ttl(), "s)\n"),
      absl::StrCat("\"ID\":", lease->id(), ",\"TTL\":", lease->ttl(),
                   ",\"Error\":", JsonString(lease->error())),
      [&] { PrintIdAndTtl(call, *lease); });
}

absl::Status Revoke(const Invocation& call) {
  ASSIGN_OR_RETURN(id, ParseLeaseId(call.words[0]));
  pb::LeaseRevokeRequest request;
  request.set_id(id);
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  const auto response = client->Ask<pb::LeaseRevokeResponse>(rpc::kLeaseRevoke, request);
  if (!response.ok()) return Failed("revoke", response.status());
  return ShowDone(call, *response, response->header(), "lease " + LeaseText(id) + " revoked");
}

absl::Status TimeToLive(const Invocation& call, bool with_keys) {
  ASSIGN_OR_RETURN(id, ParseLeaseId(call.words[0]));
  pb::LeaseTimeToLiveRequest request;
  request.set_id(id);
  request.set_keys(with_keys);
  pb::LeaseTimeToLiveResponse lease;
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  RETURN_IF_ERROR(OrExit(kExitBadConnection, client->Call(rpc::kLeaseTimeToLive, request, lease)));
  std::string text = "lease " + LeaseText(lease.id());
  if (lease.grantedttl() == 0 && lease.ttl() == -1) {
    text += " already expired";
  } else {
    absl::StrAppend(&text, " granted with TTL(", lease.grantedttl(), "s), remaining(", lease.ttl(),
                    "s)");
    if (with_keys)
      absl::StrAppend(&text, ", attached keys([", absl::StrJoin(lease.keys(), " "), "])");
  }
  return ShowLease(call, lease.header(), text + "\n",
                   absl::StrCat("\"id\":", lease.id(), ",\"ttl\":", lease.ttl(),
                                ",\"granted-ttl\":", lease.grantedttl(), ",\"keys\":",
                                lease.keys().empty() ? "null" : JsonList(lease.keys(), JsonBytes)),
                   [&] {
                     PrintIdAndTtl(call, lease);
                     PrintField("GrantedTTL", lease.grantedttl());
                     for (const std::string& key : lease.keys()) PrintField("Key", GoQuote(key));
                   });
}

absl::Status List(const Invocation& call) {
  pb::LeaseLeasesResponse list;
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  RETURN_IF_ERROR(
      OrExit(kExitBadConnection, client->Call(rpc::kLeaseLeases, pb::LeaseLeasesRequest(), list)));
  std::string text = absl::StrCat("found ", list.leases_size(), " leases\n");
  for (const auto& lease : list.leases()) absl::StrAppend(&text, LeaseText(lease.id()), "\n");
  const auto item = [](const auto& lease) { return absl::StrCat("{\"id\":", lease.id(), "}"); };
  return ShowLease(call, list.header(), text, "\"leases\":" + JsonList(list.leases(), item), [&] {
    for (const auto& lease : list.leases()) PrintLeaseField(call, "ID", lease.id());
  });
}

absl::Status Renew(const Invocation& call, bool once) {
  ASSIGN_OR_RETURN(id, ParseLeaseId(call.words[0]));
  ASSIGN_OR_RETURN(client, Client::Open(call.connection));
  const auto show = [&call](const pb::LeaseKeepAliveResponse& lease) {
    return ShowLease(
        call, lease.header(),
        absl::StrCat("lease ", LeaseText(lease.id()), " keepalived with TTL(", lease.ttl(), ")\n"),
        absl::StrCat("\"ID\":", lease.id(), ",\"TTL\":", lease.ttl()),
        [&] { PrintIdAndTtl(call, lease); });
  };
  if (once) {
    pb::LeaseKeepAliveRequest request;
    request.set_id(id);
    pb::LeaseKeepAliveResponse lease;
    RETURN_IF_ERROR(OrExit(kExitBadConnection, client->Call(rpc::kLeaseKeepAlive, request, lease)));
    return lease.ttl() > 0 ? show(lease) : OrExit(kExitBadConnection, errors::kLeaseNotFound);
  }
  RETURN_IF_ERROR(OrExit(kExitBadConnection,
                         KeepAlive(*client, id, call.connection.CommandTimeout(), nullptr, show)));
  if (call.write_out == "simple")
    std::cout << "lease " << LeaseText(id) << " expired or revoked.\n";
  return absl::OkStatus();
}

}  // namespace

void AddLeaseCommands(Command root) {
  Command lease = root.Add("lease", "Manage leases, whose keys are deleted when they expire.");
  lease.Add("grant", "Make a lease that lasts so many seconds.").Takes("TTL", 1, 1).Does(Grant);
  lease.Add("revoke", "End a lease, and delete its keys.").Takes("LEASE_ID", 1, 1).Does(Revoke);
  const auto keys = std::make_shared<bool>();
  lease.Add("timetolive", "Print how long a lease has left.")
      .Takes("LEASE_ID", 1, 1)
      .Option("--keys", *keys, "Also print its keys.")
      .Does([keys](const Invocation& call) { return TimeToLive(call, *keys); });
  lease.Add("list", "List the leases.").IgnoresWords().Does(List);
  const auto once = std::make_shared<bool>();
  lease.Add("keep-alive", "Keep renewing a lease.")
      .Takes("LEASE_ID", 1, 1)
      .Option("--once", *once, "Renew it once, and end.")
      .Does([once](const Invocation& call) { return Renew(call, *once); });
}

}  // namespace bulkhead::ctl
