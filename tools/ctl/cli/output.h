#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include <functional>
#include <string>
#include <vector>

#include "proto/etcd/header.pb.h"
#include "proto/etcd/mvcc.pb.h"
#include "tools/ctl/cli/command.h"

// The five formats of --write-out, byte for byte as etcdctl prints them.
namespace bulkhead::ctl {

using google::protobuf::Message;

// How one answer is printed. A format that is null is not supported for it.
struct Formats {
  std::function<void()> simple{};
  std::function<void()> fields{};
  std::function<void()> table{};
  std::function<std::string()> json{};
  const Message* protobuf = nullptr;
};

// Prints and flushes.
absl::Status Show(const Globals& globals, const Formats& formats);
// The same, with `response` itself as the JSON and the protobuf unless `formats` has others.
absl::Status Show(const Globals& globals, const Message& response, Formats formats);
// For an answer that is one line in the simple format, and only its header in fields.
absl::Status ShowDone(const Globals& globals, const Message& response,
                      const etcdserverpb::ResponseHeader& header, const std::string& line);

// Go's encoding of the generated struct, which is not protobuf's JSON mapping: numbers and enums
// are bare numbers. With `hex_ids`, cluster and member ids are hexadecimal strings.
std::string Json(const Message& message, bool hex_ids = false);
std::string JsonBytes(const std::string& bytes);
// `item` gives the JSON of an element.
std::string JsonList(const auto& elements, const auto& item) {
  std::string out;
  for (const auto& element : elements) absl::StrAppend(&out, out.empty() ? "" : ",", item(element));
  return "[" + out + "]";
}

using Rows = std::vector<std::vector<std::string>>;
// With ", " between cells.
void PrintRows(const Rows& rows);
void PrintKeyValue(const Globals& globals, const mvccpb::KeyValue& kv, bool value_only = false);

inline const char* BoolText(bool value) { return value ? "true" : "false"; }
// The id of a member or a cluster, in hexadecimal.
std::string IdText(uint64_t id);
std::string LeaseText(int64_t id);

// Lines of the fields format.
void PrintField(const std::string& name, const absl::AlphaNum& value);
void PrintIdField(const Globals& globals, const char* name, uint64_t id);
void PrintLeaseField(const Globals& globals, const std::string& name, int64_t id);
void PrintFields(const Globals& globals, const etcdserverpb::ResponseHeader& header);
void PrintFields(const Globals& globals, const mvccpb::KeyValue& kv, const std::string& prefix);

}  // namespace bulkhead::ctl
