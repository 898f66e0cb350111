#include "daemons/frontend/report/audit_trail.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <utility>

#include "daemons/frontend/caller/credentials.h"
#include "daemons/frontend/report/rpc_descriptor.h"
#include "proto/etcd/header.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/api/parse.h"
#include "shared/base/wire.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;

// Any other method is taken for a write. A Txn and an Alarm are judged by their requests.
constexpr auto kReads =
    std::to_array<std::string_view>({"Alarm",          "AuthStatus",  "DiskUsage",
                                     "Hash",           "HashKV",      "Leader",
                                     "LeaseKeepAlive", "LeaseLeases", "LeaseTimeToLive",
                                     "Load",           "MemberList",  "Observe",
                                     "Range",          "RangeStream", "ReadLog",
                                     "ReadStore",      "RoleGet",     "RoleList",
                                     "Snapshot",       "Status",      "Txn",
                                     "UserGet",        "UserList"});
// A Watch call has a line for each watcher instead.
constexpr auto kProbes = std::to_array<std::string_view>({"Check", "List", "Position", "Watch"});

// Enough for a response's header, and the field after it.
constexpr size_t kHeadBytes = 96;

bool IsRefusal(const absl::Status& status) {
  return absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
         absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status) ||
         absl::IsFailedPrecondition(status);
}

// Field 2 is whether a Txn succeeded, a new lease's id, or a new member, which begins with its id.
void ReadResponse(std::string_view head, AuditLine& line) {
  wire::Field field;
  pb::ResponseHeader header;
  if (!wire::TakeField(head, field) || field.number != 1 || !ParseMessage(field.bytes, header))
    return;
  line.revision = header.revision();
  if (line.operation == "MemberAdd") {
    // The member's ID comes first in it, and the rest may be cut off.
    uint64_t tag = 0;
    uint64_t size = 0;
    if (wire::TakeVarint(head, tag) && wire::TakeVarint(head, size) &&
        wire::TakeField(head, field)) {
      line.created_id = field.value;
    }
    return;
  }
  const uint64_t second = wire::TakeField(head, field) && field.number == 2 ? field.value : 0;
  if (line.operation == "Txn") line.succeeded = second != 0;
  if (line.operation == "LeaseGrant") line.created_id = second;
}

}  // namespace

class AuditTrail::Draft {
 public:
  const Method* method = nullptr;
  AuditLine line;
  std::string head;
  bool has_request = false;
  bool has_user = false;
  bool is_wanted = false;  // It has ended, and is to be logged.
};

AuditTrail::Method::Method(std::string_view path)
    : name(path.substr(path.rfind('/') + 1)), is_probe(std::ranges::count(kProbes, name) != 0) {
  writes = !is_probe && std::ranges::count(kReads, name) == 0;
  if (const auto* descriptor = DescriptorOfRpc(path)) {
    request = google::protobuf::MessageFactory::generated_factory()->GetPrototype(
        descriptor->input_type());
  }
}

std::shared_ptr<AuditTrail::Draft> AuditTrail::Begin(const Method& method, const net::Call& call) {
  auto draft = std::make_shared<Draft>();
  draft->method = &method;
  AuditLine& line = draft->line;
  line.operation = method.name;
  line.writes = method.writes;
  line.common_name = CommonNameOf(call);
  if (call.account() != nullptr) line.address = call.account()->address();
  // Now, since the call itself may end its token.
  user_names_.Find(call, [this, draft](std::string_view user) {
    draft->line.user = user;
    draft->has_user = true;
    WriteIfComplete(*draft);
  });
  return draft;
}

// It is parsed as the handler parses it, so that no odd encoding can hide a key.
void AuditTrail::OnRequest(Draft& draft, std::string_view message) {
  if (std::exchange(draft.has_request, true) || draft.method->request == nullptr) return;
  const std::unique_ptr<google::protobuf::Message> request(draft.method->request->New());
  if (!ParseMessage(message, *request, kRequestDepthMax)) return;
  draft.line.Describe(*request);
  if (const auto* alarm = dynamic_cast<const pb::AlarmRequest*>(request.get()))
    draft.line.writes = alarm->action() != pb::AlarmRequest::GET;
}

void AuditTrail::OnResponseBytes(Draft& draft, std::string_view bytes) {
  draft.head.append(bytes.substr(0, kHeadBytes - draft.head.size()));
}

void AuditTrail::End(Draft& draft, const absl::Status& status) {
  AuditLine& line = draft.line;
  draft.is_wanted =
      line.writes || IsRefusal(status) || (config_.audit_log_reads && !draft.method->is_probe);
  if (!draft.is_wanted) return;
  line.time = absl::Now();
  line.result = status;
  ReadResponse(draft.head, line);
  WriteIfComplete(draft);
}

void AuditTrail::OnWatcher(const net::Call& call, const google::protobuf::Message& request,
                           const std::string& refusal) {
  if (!is_on() || (refusal.empty() && !config_.audit_log_reads)) return;
  static const Method method("/WatchCreate");
  const std::shared_ptr<Draft> draft = Begin(method, call);
  draft->line.Describe(request);
  // A denial's text is a whole gRPC error, with etcd's words at its end.
  const size_t words = refusal.find("etcdserver: ");
  if (refusal.empty()) return End(*draft, absl::OkStatus());
  End(*draft, words != std::string::npos && words > 0
                  ? absl::PermissionDeniedError(refusal.substr(words))
                  : absl::InvalidArgumentError(refusal));
}

void AuditTrail::WriteIfComplete(Draft& draft) {
  if (!draft.is_wanted || !draft.has_user) return;
  AuditLine& line = draft.line;
  // A user's write may lack a name too, if that could not be looked up in time.
  const bool is_stranger =
      member_.auth_enabled() && line.user.empty() && !(line.result.ok() && line.writes);
  if (is_stranger && !AdmitStranger()) return;
  if (is_stranger || IsRefusal(line.result)) line.KeepFirstKeys();
  if (lines_.empty()) loop_.Defer([this] { Flush(); });
  line.AppendTo(lines_);
}

bool AuditTrail::AdmitStranger() {
  if (stranger_lines_ == 0) {
    stranger_period_began_ = absl::Now();
    stranger_period_.StartAfter(kStrangerPeriod);
  }
  return ++stranger_lines_ <= kStrangerLinesMax;
}

void AuditTrail::EndStrangerPeriod() {
  if (const uint64_t lines = std::exchange(stranger_lines_, 0); lines > kStrangerLinesMax) {
    lines_ += GapLine(absl::Now(), lines - kStrangerLinesMax, stranger_period_began_,
                      "too many calls with no user");
  }
  Flush();
}

void AuditTrail::Flush() {
  if (!lines_.empty()) sink_(std::exchange(lines_, {}));
}

}  // namespace bulkhead::frontend
