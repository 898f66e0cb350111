#include "tools/ctl/cli/output.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <iostream>

#include "shared/base/base64.h"
#include "tools/ctl/text/go_text.h"

namespace bulkhead::ctl {
namespace {

using google::protobuf::FieldDescriptor;

void AppendJson(const Message& message, bool hex_ids, std::string& out);

void AppendJsonBytes(std::string_view bytes, std::string& out) {
  out += '"';
  AppendBase64(bytes, out);
  out += '"';
}

// `index` is negative for a field that is not repeated.
void AppendJsonValue(const Message& message, const FieldDescriptor* field, int index, bool hex_ids,
                     std::string& out) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
#define VALUE(Type, ...)                                                       \
  (index < 0 ? reflection.Get##Type(message, field __VA_OPT__(, ) __VA_ARGS__) \
             : reflection.GetRepeated##Type(message, field, index __VA_OPT__(, ) __VA_ARGS__))
  std::string scratch;
  switch (field->type()) {
    case FieldDescriptor::TYPE_MESSAGE:
      return AppendJson(VALUE(Message), hex_ids, out);
    case FieldDescriptor::TYPE_BYTES:
      return AppendJsonBytes(VALUE(StringReference, &scratch), out);
    case FieldDescriptor::TYPE_STRING:
      return absl::StrAppend(&out, JsonString(VALUE(String)));
    case FieldDescriptor::TYPE_BOOL:
      return absl::StrAppend(&out, BoolText(VALUE(Bool)));
    case FieldDescriptor::TYPE_ENUM:
      return absl::StrAppend(&out, VALUE(EnumValue));
    case FieldDescriptor::TYPE_UINT32:
      return absl::StrAppend(&out, VALUE(UInt32));
    case FieldDescriptor::TYPE_UINT64:
      if (!hex_ids || field->name() == "raft_term") return absl::StrAppend(&out, VALUE(UInt64));
      return absl::StrAppend(&out, JsonString(IdText(VALUE(UInt64))));
    default:  // etcd's answers have only one other type.
      return absl::StrAppend(&out, VALUE(Int64));
  }
#undef VALUE
}

void AppendJson(const Message& message, bool hex_ids, std::string& out) {
  std::vector<const FieldDescriptor*> fields;
  message.GetReflection()->ListFields(message, &fields);
  const bool is_wrapped = message.GetDescriptor()->name() == "ResponseOp";
  out += is_wrapped ? "{\"Response\":{" : "{";
  for (const FieldDescriptor* field : fields) {
    absl::StrAppend(&out, field == fields.front() ? "\"" : ",\"", field->name(), "\":");
    if (!field->is_repeated()) {
      AppendJsonValue(message, field, -1, hex_ids, out);
      continue;
    }
    for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
      out += i == 0 ? '[' : ',';
      AppendJsonValue(message, field, i, hex_ids, out);
    }
    out += ']';
  }
  out += is_wrapped ? "}}" : "}";
}

void PrintBytes(const std::string& bytes, bool hex) {
  if (hex) {
    std::cout << HexEscape(bytes) << '\n';
  } else {
    std::cout << bytes << '\n';
  }
}

}  // namespace

absl::Status Show(const Globals& globals, const Formats& formats) {
  const std::string& format = globals.write_out;
  if (format == "simple" && formats.simple) {
    formats.simple();
  } else if (format == "fields" && formats.fields) {
    formats.fields();
  } else if (format == "table" && formats.table) {
    formats.table();
  } else if (format == "json" && formats.json) {
    std::cout << formats.json() << '\n';
  } else if (format == "protobuf" && formats.protobuf != nullptr) {
    std::cout << formats.protobuf->SerializeAsString();
  } else {
    return Exit(kExitBadValue, format + " not supported as output format");
  }
  return std::cout.flush() ? absl::OkStatus() : Exit(kExitOutputFailed, "cannot write the output");
}

absl::Status Show(const Globals& globals, const Message& response, Formats formats) {
  if (!formats.json) formats.json = [&response] { return Json(response); };
  if (formats.protobuf == nullptr) formats.protobuf = &response;
  return Show(globals, formats);
}

absl::Status ShowDone(const Globals& globals, const Message& response,
                      const etcdserverpb::ResponseHeader& header, const std::string& line) {
  return Show(globals, response,
              {.simple = [&] { std::cout << line << '\n'; },
               .fields = [&] { PrintFields(globals, header); }});
}

std::string Json(const Message& message, bool hex_ids) {
  std::string out;
  out.reserve(2 * message.ByteSizeLong());
  AppendJson(message, hex_ids, out);
  return out;
}

std::string JsonBytes(const std::string& bytes) {
  std::string out;
  AppendJsonBytes(bytes, out);
  return out;
}

void PrintRows(const Rows& rows) {
  for (const auto& row : rows) std::cout << absl::StrJoin(row, ", ") << '\n';
}

void PrintKeyValue(const Globals& globals, const mvccpb::KeyValue& kv, bool value_only) {
  if (!value_only) PrintBytes(kv.key(), globals.hex);
  PrintBytes(kv.value(), globals.hex);
}

std::string IdText(uint64_t id) { return absl::StrCat(absl::Hex(id)); }

std::string LeaseText(int64_t id) {
  const auto bits = static_cast<uint64_t>(id);
  return id < 0 ? absl::StrFormat("-%015x", -bits) : absl::StrFormat("%016x", bits);
}

void PrintField(const std::string& name, const absl::AlphaNum& value) {
  std::cout << '"' << name << "\" : " << value.Piece() << '\n';
}

void PrintIdField(const Globals& globals, const char* name, uint64_t id) {
  PrintField(name, globals.hex ? IdText(id) : absl::StrCat(id));
}

void PrintLeaseField(const Globals& globals, const std::string& name, int64_t id) {
  PrintField(name, globals.hex ? LeaseText(id) : absl::StrCat(id));
}

void PrintFields(const Globals& globals, const etcdserverpb::ResponseHeader& header) {
  PrintIdField(globals, "ClusterID", header.cluster_id());
  PrintIdField(globals, "MemberID", header.member_id());
  if (header.revision() > 0) PrintField("Revision", header.revision());
  PrintField("RaftTerm", header.raft_term());
}

void PrintFields(const Globals& globals, const mvccpb::KeyValue& kv, const std::string& prefix) {
  PrintField(prefix + "Key", GoQuote(kv.key()));
  PrintField(prefix + "CreateRevision", kv.create_revision());
  PrintField(prefix + "ModRevision", kv.mod_revision());
  PrintField(prefix + "Version", kv.version());
  PrintField(prefix + "Value", GoQuote(kv.value()));
  PrintLeaseField(globals, prefix + "Lease", kv.lease());
}

}  // namespace bulkhead::ctl
