#include "shared/dump/describe.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/message.h>

#include <algorithm>
#include <array>
#include <vector>

#include "shared/api/text.h"

namespace bulkhead::dump {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

bool IsSecret(std::string_view field) {
  constexpr std::array<std::string_view, 4> kParts = {"password", "Password", "token", "digest"};
  return std::any_of(kParts.begin(), kParts.end(),
                     [&](std::string_view part) { return field.find(part) != std::string::npos; });
}

void Hide(Message& message, bool with_values) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  // Nothing says what a later release's fields hold.
  access.MutableUnknownFields(&message)->Clear();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE && field->is_repeated()) {
      for (int i = 0; i < access.FieldSize(message, field); ++i) {
        Hide(*access.MutableRepeatedMessage(&message, field, i), with_values);
      }
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) {
      Hide(*access.MutableMessage(&message, field), with_values);
    } else if (field->cpp_type() != FieldDescriptor::CPPTYPE_STRING || field->is_repeated()) {
      continue;
    } else if (IsSecret(field->name())) {
      access.SetString(&message, field, "<hidden>");
    } else if (field->name() == "value" && !with_values) {
      const size_t size = access.GetString(message, field).size();
      access.SetString(&message, field, "<" + std::to_string(size) + " bytes>");
    }
  }
}

}  // namespace

std::string Describe(std::string_view bytes, Message&& scratch, bool with_values) {
  if (!scratch.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    return "<" + std::to_string(bytes.size()) + " bytes that cannot be parsed>";
  }
  Hide(scratch, with_values);
  return OneLine(scratch);
}

}  // namespace bulkhead::dump
