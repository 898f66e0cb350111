#include "daemons/frontend/report/audit_line.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <vector>

#include "proto/etcd/kv.pb.h"
#include "shared/base/base64.h"
#include "shared/base/log.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "shared/net/grpc_metrics.h"

namespace bulkhead::frontend {
namespace {

namespace pb = etcdserverpb;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr auto kTargetFields = std::to_array<std::string_view>(
    {"action",   "alarm",    "autoPromote", "grouping", "ID",   "isLearner", "key",    "leader",
     "lease",    "memberID", "name",        "peerURLs", "perm", "permType",  "prefix", "range_end",
     "revision", "role",     "targetID",    "TTL",      "user", "version"});
// etcd's tools print these in hexadecimal.
constexpr auto kIdFields = std::to_array<std::string_view>({"ID", "lease", "memberID", "targetID"});
constexpr int kRepeatsMax = 32;

bool IsPlain(char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; }

void AppendString(std::string& out, std::string_view text) {
  if (std::ranges::all_of(text, IsPlain)) return absl::StrAppend(&out, "\"", ToAbsl(text), "\"");
  out += nlohmann::json(text).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace);
}

void AppendName(std::string& out, std::string_view name, const char* suffix = "") {
  const bool is_first = out.empty() || out.back() == '{';
  absl::StrAppend(&out, is_first ? "\"" : ",\"", ToAbsl(name), suffix, "\":");
}

// Leaves out an empty text.
void AppendText(std::string& out, std::string_view name, std::string_view whole) {
  if (whole.empty()) return;
  const std::string_view text = whole.substr(0, kAuditedTextBytesMax);
  if (IsUtf8(text)) {
    AppendName(out, name);
    AppendString(out, text);
  } else {
    AppendName(out, name, "_base64");
    out += '"';
    AppendBase64(text, out);
    out += '"';
  }
  if (text.size() == whole.size()) return;
  AppendName(out, name, "_size");
  absl::StrAppend(&out, whole.size());
}

void AppendInteger(std::string& out, std::string_view name, int64_t number) {
  if (std::ranges::count(kIdFields, name) != 0) return AppendText(out, name, log::Hex(number));
  AppendName(out, name);
  absl::StrAppend(&out, number);
}

void AppendTime(std::string& out, std::string_view name, absl::Time time) {
  AppendText(out, name, absl::FormatTime("%Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone()));
}

// The fields of an inner message stand beside the others.
void AppendTarget(std::string& out, const Message& message) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const std::string name(field->name());
    if (std::ranges::count(kTargetFields, name) == 0) continue;
    const FieldDescriptor::CppType type = field->cpp_type();
    if (field->is_repeated()) {
      std::string list;
      for (int i = 0; i < std::min(reflection.FieldSize(message, field), kRepeatsMax); ++i)
        absl::StrAppend(&list, i == 0 ? "" : ",", reflection.GetRepeatedString(message, field, i));
      AppendText(out, name, list);
    } else if (type == FieldDescriptor::CPPTYPE_MESSAGE) {
      AppendTarget(out, reflection.GetMessage(message, field));
    } else if (type == FieldDescriptor::CPPTYPE_STRING) {
      AppendText(out, name, reflection.GetString(message, field));
    } else if (type == FieldDescriptor::CPPTYPE_ENUM) {
      const int number = reflection.GetEnumValue(message, field);
      const auto* value = field->enum_type()->FindValueByNumber(number);
      AppendText(out, name, value != nullptr ? std::string(value->name()) : std::to_string(number));
    } else if (type == FieldDescriptor::CPPTYPE_BOOL) {
      AppendName(out, name);
      out += "true";
    } else if (type == FieldDescriptor::CPPTYPE_INT64) {
      AppendInteger(out, name, reflection.GetInt64(message, field));
    } else if (type == FieldDescriptor::CPPTYPE_UINT64) {
      AppendInteger(out, name, static_cast<int64_t>(reflection.GetUInt64(message, field)));
    }
  }
}

struct KeyUse {
  const char* op;
  std::string_view key;
  std::string_view range_end{};
  int64_t lease = 0;
};

void AddKey(AuditLine& line, const KeyUse& use, std::string_view branch) {
  if (++line.key_count > kAuditedKeysMax) return;
  std::string& out = line.keys;
  const bool is_early = out.size() < kRefusedKeysBytesMax;
  out += out.empty() ? "{" : ",{";
  AppendText(out, "op", use.op);
  AppendText(out, "key", use.key);
  AppendText(out, "range_end", use.range_end);
  if (use.lease != 0) AppendInteger(out, "lease", use.lease);
  AppendText(out, "branch", branch);
  out += '}';
  ++line.keys_listed;
  if (!is_early) return;
  line.first_keys = line.keys_listed;
  line.first_keys_bytes = out.size();
}

void Add(AuditLine& line, const pb::RangeRequest& range, std::string_view branch) {
  AddKey(line, {"range", range.key(), range.range_end()}, branch);
}

void Add(AuditLine& line, const pb::PutRequest& put, std::string_view branch) {
  line.writes = true;
  AddKey(line, {"put", put.key(), {}, put.lease()}, branch);
}

void Add(AuditLine& line, const pb::DeleteRangeRequest& deletion, std::string_view branch) {
  line.writes = true;
  AddKey(line, {"delete", deletion.key(), deletion.range_end()}, branch);
}

// What a nested transaction holds is given the outermost one's branch.
void Add(AuditLine& line, const pb::TxnRequest& txn, std::string_view outer) {
  for (const pb::Compare& compare : txn.compare())
    AddKey(line, {"compare", compare.key(), compare.range_end()}, outer);
  for (const bool success : {true, false}) {
    const std::string_view own = success ? "success" : "failure";
    const std::string_view branch = outer.empty() ? own : outer;
    for (const pb::RequestOp& op : success ? txn.success() : txn.failure()) {
      if (op.has_request_range()) Add(line, op.request_range(), branch);
      if (op.has_request_put()) Add(line, op.request_put(), branch);
      if (op.has_request_delete_range()) Add(line, op.request_delete_range(), branch);
      if (op.has_request_txn()) Add(line, op.request_txn(), branch);
    }
  }
}

template <typename Request>
bool AddIfItIs(AuditLine& line, const Message& request) {
  if (request.GetDescriptor() != Request::descriptor()) return false;
  Add(line, static_cast<const Request&>(request), "");
  return true;
}

}  // namespace

void AuditLine::Describe(const Message& request) {
  if (!AddIfItIs<pb::TxnRequest>(*this, request) && !AddIfItIs<pb::PutRequest>(*this, request) &&
      !AddIfItIs<pb::RangeRequest>(*this, request) &&
      !AddIfItIs<pb::DeleteRangeRequest>(*this, request)) {
    AppendTarget(target, request);
  }
}

void AuditLine::KeepFirstKeys() {
  keys.resize(first_keys_bytes);
  keys_listed = first_keys;
}

void AuditLine::AppendTo(std::string& out) const {
  out += '{';
  AppendTime(out, "time", time);
  AppendText(out, "user", user);
  AppendText(out, "common_name", common_name);
  AppendText(out, "address", address);
  AppendText(out, "operation", operation);
  if (!keys.empty()) absl::StrAppend(&out, ",\"keys\":[", keys, "]");
  if (key_count > keys_listed)
    AppendInteger(out, "keys_omitted", static_cast<int64_t>(key_count - keys_listed));
  if (!target.empty()) absl::StrAppend(&out, ",\"target\":{", target, "}");
  if (created_id != 0) AppendText(out, "created", log::Hex(created_id));
  if (succeeded) absl::StrAppend(&out, ",\"succeeded\":", *succeeded ? "true" : "false");
  if (revision != 0) AppendInteger(out, "revision", revision);
  AppendText(out, "result", net::CodeName(result.code()));
  // Other errors, such as those of the JSON parser, may quote the request.
  const std::string_view error = ToStd(result.message());
  if (error.starts_with("etcdserver: ") || error.starts_with("bulkhead: "))
    AppendText(out, "error", error);
  out += "}\n";
}

std::string GapLine(absl::Time now, std::optional<uint64_t> lost, absl::Time since,
                    std::string_view reason) {
  std::string out = "{";
  AppendTime(out, "time", now);
  AppendText(out, "operation", "Gap");
  if (lost) AppendInteger(out, "lost", static_cast<int64_t>(*lost));
  AppendTime(out, "since", since);
  AppendText(out, "reason", reason);
  return out + "}\n";
}

}  // namespace bulkhead::frontend
