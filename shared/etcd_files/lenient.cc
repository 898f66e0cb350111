#include "shared/etcd_files/lenient.h"

#include <absl/strings/escaping.h>

#include "shared/api/parse.h"
#include "shared/base/status.h"
#include "shared/base/utf8.h"
#include "shared/base/wire.h"

namespace bulkhead::etcd_files {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

constexpr uint64_t kWireTypeMask = 7;
constexpr uint64_t kSized = 2;
constexpr uint64_t kGroupStart = 3;
constexpr uint64_t kGroupEnd = 4;

std::string Encode(std::string_view rest, const Descriptor& type, int depth) {
  std::string out;
  uint64_t open_groups = 0;  // No field of etcd's is a group.
  while (!rest.empty() && depth <= kWrappedDepthMax) {
    const std::string_view start = rest;
    uint64_t tag = 0;
    wire::Field field;
    if (!wire::TakeVarint(rest, tag)) break;
    const uint64_t wire_type = tag & kWireTypeMask;
    if (wire_type == kGroupStart || wire_type == kGroupEnd) {
      open_groups += wire_type == kGroupStart ? 1 : -1;
      continue;
    }
    rest = start;
    if (!wire::TakeField(rest, field)) break;
    const FieldDescriptor* const known =
        open_groups == 0 ? type.FindFieldByNumber(static_cast<int>(field.number)) : nullptr;
    if (known == nullptr) continue;
    if (wire_type != kSized) {
      wire::AppendVarint(out, static_cast<uint64_t>(known->number()) << 3);
      wire::AppendVarint(out, field.value);
    } else if (known->message_type() != nullptr) {
      wire::AppendBytes(out, known->number(),
                        Encode(field.bytes, *known->message_type(), depth + 1));
    } else if (known->type() == FieldDescriptor::TYPE_STRING && !IsUtf8(field.bytes)) {
      wire::AppendBytes(out, known->number(),
                        "\uFFFD" + absl::BytesToHexString(ToAbsl(field.bytes)));
    } else {
      wire::AppendBytes(out, known->number(), field.bytes);
    }
  }
  return out;
}

}  // namespace

std::string MakeReadable(std::string_view message, const Descriptor& type) {
  return Encode(message, type, 0);
}

}  // namespace bulkhead::etcd_files
