#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <optional>
#include <vector>

#include "daemons/frontend/request/unary.h"
#include "daemons/frontend/services/services.h"
#include "proto/bulkhead/ipc.pb.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/api/errors.h"
#include "shared/api/parse.h"
#include "shared/api/versions.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using errors::Code;

constexpr errors::Error kWrongFormat{Code::kInvalidArgument,
                                     "etcdserver: wrong downgrade target version format"};
constexpr errors::Error kInvalidTarget{Code::kInvalidArgument,
                                       "etcdserver: invalid downgrade target version"};
constexpr errors::Error kInProgress{Code::kFailedPrecondition,
                                    "etcdserver: cluster has a downgrade job in progress"};
constexpr errors::Error kUnknownAction{Code::kUnknown, "etcdserver: unknown method"};

struct Minor {
  bool operator==(const Minor&) const = default;

  int64_t major = 0;
  int64_t minor = 0;
};

// Takes "X.Y", or "X.Y.Z" with any suffix that begins with - or +.
std::optional<Minor> ParseMinor(std::string_view text) {
  const std::string_view numbers = text.substr(0, text.find_first_of("-+"));
  const std::vector<absl::string_view> parts = absl::StrSplit(ToAbsl(numbers), '.');
  Minor version;
  int64_t patch = 0;
  const bool valid = numbers.find_first_not_of("0123456789.") == std::string_view::npos &&
                     (parts.size() == 3 ? absl::SimpleAtoi(parts[2], &patch)
                                        : parts.size() == 2 && numbers == text) &&
                     absl::SimpleAtoi(parts[0], &version.major) &&
                     absl::SimpleAtoi(parts[1], &version.minor);
  return valid ? std::optional(version) : std::nullopt;
}

absl::Status Decide(Unary& unary, pb::DowngradeRequest::DowngradeAction action, Minor target,
                    const pb::StatusResponse& status) {
  const bool enabled = status.downgradeinfo().enabled();
  const Minor cluster = ParseMinor(EtcdClusterVersion(enabled)).value_or(Minor{});
  if (action != pb::DowngradeRequest::CANCEL) {
    if (target != Minor{cluster.major, cluster.minor - 1}) return kInvalidTarget;
    if (enabled) return kInProgress;
  }
  pb::DowngradeResponse response;
  *response.mutable_header() = status.header();
  response.set_version(absl::StrCat(cluster.major, ".", cluster.minor));
  const bool enable = action == pb::DowngradeRequest::ENABLE;
  if (enable == enabled) return unary.Respond(response);

  membershippb::DowngradeInfoSetRequest change;
  change.set_enabled(enable);
  if (enable) change.set_ver(kEtcdDowngradeTarget);
  unary.Then(
      [response](Unary& self, std::string_view /*answer*/) { return self.Respond(response); });
  return unary.Propose(pb::InternalRaftRequest::kDowngradeInfoSetFieldNumber,
                       change.SerializeAsString());
}

absl::Status Downgrade(Unary& unary, const pb::DowngradeRequest& request,
                       std::string_view /*bytes*/) {
  const pb::DowngradeRequest::DowngradeAction action = request.action();
  if (!pb::DowngradeRequest::DowngradeAction_IsValid(action)) return kUnknownAction;
  const std::optional<Minor> target = ParseMinor(request.version());
  if (!target && action != pb::DowngradeRequest::CANCEL) return kWrongFormat;
  unary.Then([action, target](Unary& self, std::string_view answer) {
    pb::StatusResponse status;
    if (!ParseMessage(answer, status)) return absl::InternalError("bulkhead: malformed status");
    return Decide(self, action, target.value_or(Minor{}), status);
  });
  // The check for root has just brought the applier up to date.
  return unary.Ask(Route::kLocalQuery, ipcpb::Query::kStatusFieldNumber, {});
}

}  // namespace

void AddDowngrade(Methods& methods) {
  AddUnary<pb::DowngradeRequest>(methods, "/etcdserverpb.Maintenance/Downgrade", Downgrade);
}

}  // namespace bulkhead::frontend
