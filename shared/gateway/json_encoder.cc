#include "shared/gateway/json_encoder.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/arena.h>
#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <nlohmann/json.hpp>

#include "shared/base/base64.h"
#include "shared/base/status.h"
#include "shared/base/wire.h"
#include "shared/gateway/json_scanner.h"

namespace bulkhead::gateway {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using google::protobuf::io::CodedInputStream;

template <typename T>
using Getter = T (Reflection::*)(const Message&, const FieldDescriptor*) const;
template <typename T>
using ElementGetter = T (Reflection::*)(const Message&, const FieldDescriptor*, int) const;

// A field's value, or one of its elements.
struct Value {
  template <typename T>
  T Get(Getter<T> get, ElementGetter<T> get_element) const {
    const Reflection* reflection = message.GetReflection();
    return field.is_repeated() ? (reflection->*get_element)(message, &field, index)
                               : (reflection->*get)(message, &field);
  }

  const Message& message;
  const FieldDescriptor& field;
  int index = 0;
};

void AppendMessage(const Message& message, std::string& out);

void AppendStringOrBytes(const Value& value, std::string& out) {
  const Reflection& reflection = *value.message.GetReflection();
  std::string scratch;
  const std::string& text =
      value.field.is_repeated()
          ? reflection.GetRepeatedStringReference(value.message, &value.field, value.index,
                                                  &scratch)
          : reflection.GetStringReference(value.message, &value.field, &scratch);
  if (value.field.type() == FieldDescriptor::TYPE_STRING) return AppendJsonString(text, out);
  out += '"';
  AppendBase64(text, out);
  out += '"';
}

void AppendEnum(const Value& value, std::string& out) {
  const int number = value.Get(&Reflection::GetEnumValue, &Reflection::GetRepeatedEnumValue);
  const auto* known = value.field.enum_type()->FindValueByNumber(number);
  if (known == nullptr) return absl::StrAppend(&out, number);
  absl::StrAppend(&out, "\"", known->name(), "\"");
}

void AppendValue(const Value& value, std::string& out) {
  using R = Reflection;
  const Reflection& reflection = *value.message.GetReflection();
  switch (value.field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return absl::StrAppend(&out, value.Get(&R::GetInt32, &R::GetRepeatedInt32));
    case FieldDescriptor::CPPTYPE_UINT32:
      return absl::StrAppend(&out, value.Get(&R::GetUInt32, &R::GetRepeatedUInt32));
    case FieldDescriptor::CPPTYPE_INT64:
      return absl::StrAppend(&out, "\"", value.Get(&R::GetInt64, &R::GetRepeatedInt64), "\"");
    case FieldDescriptor::CPPTYPE_UINT64:
      return absl::StrAppend(&out, "\"", value.Get(&R::GetUInt64, &R::GetRepeatedUInt64), "\"");
    case FieldDescriptor::CPPTYPE_FLOAT:
      return absl::StrAppend(&out,
                             nlohmann::json(value.Get(&R::GetFloat, &R::GetRepeatedFloat)).dump());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return absl::StrAppend(
          &out, nlohmann::json(value.Get(&R::GetDouble, &R::GetRepeatedDouble)).dump());
    case FieldDescriptor::CPPTYPE_BOOL:
      return absl::StrAppend(&out, value.Get(&R::GetBool, &R::GetRepeatedBool) ? "true" : "false");
    case FieldDescriptor::CPPTYPE_ENUM:
      return AppendEnum(value, out);
    case FieldDescriptor::CPPTYPE_STRING:
      return AppendStringOrBytes(value, out);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return AppendMessage(
          value.field.is_repeated()
              ? reflection.GetRepeatedMessage(value.message, &value.field, value.index)
              : reflection.GetMessage(value.message, &value.field),
          out);
  }
}

void AppendMessage(const Message& message, std::string& out) {
  const Reflection& reflection = *message.GetReflection();
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  out += '{';
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const int count = field.is_repeated() ? reflection.FieldSize(message, &field)
                                          : static_cast<int>(reflection.HasField(message, &field));
    if (count == 0) continue;
    absl::StrAppend(&out, out.back() == '{' ? "\"" : ",\"", field.name(), "\":");
    if (field.is_repeated()) out += '[';
    for (int index = 0; index < count; ++index) {
      if (index > 0) out += ',';
      AppendValue({message, field, index}, out);
    }
    if (field.is_repeated()) out += ']';
  }
  out += '}';
}

absl::Status Unreadable(const Message& prototype) {
  return absl::InternalError(
      absl::StrCat("cannot convert a ", prototype.GetTypeName(), " to JSON"));
}

}  // namespace

void AppendJsonString(std::string_view text, std::string& out) {
  out += nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

absl::Status AppendJson(std::string_view wire, const Message& prototype, std::string& out) {
  if (wire.size() > INT_MAX) return Unreadable(prototype);
  google::protobuf::Arena arena;
  Message& message = *prototype.New(&arena);
  CodedInputStream reader(reinterpret_cast<const uint8_t*>(wire.data()),
                          static_cast<int>(wire.size()));
  reader.SetRecursionLimit(JsonScanner::kDepthMax);
  if (!message.ParseFromCodedStream(&reader)) return Unreadable(prototype);
  AppendMessage(message, out);
  return {};
}

absl::Status PiecewiseEncoder::Add(std::string_view piece, std::string& out) {
  partial_.Append(piece);
  while (!partial_.empty()) {
    if (partial_.size() > INT_MAX) return Unreadable(prototype_);
    std::string_view rest = partial_.view();
    wire::Field field;
    // The rest of the field has yet to come. If it is malformed instead, End reports that.
    if (!wire::TakeField(rest, field)) break;
    const std::string_view whole = partial_.view().substr(0, partial_.size() - rest.size());
    RETURN_IF_ERROR(AddField(static_cast<int>(field.number), whole, field.bytes, out));
    partial_.Consume(whole.size());
  }
  return {};
}

absl::Status PiecewiseEncoder::AddField(int number, std::string_view whole,
                                        std::string_view payload, std::string& out) {
  const FieldDescriptor* field = prototype_.GetDescriptor()->FindFieldByNumber(number);
  if (field == nullptr || !field->is_repeated() || field->message_type() == nullptr ||
      (list_ != nullptr && list_ != field)) {
    others_.append(whole);
    return {};
  }
  out += list_ == nullptr ? absl::StrCat("{\"", field->name(), "\":[") : ",";
  list_ = field;
  auto* factory = google::protobuf::MessageFactory::generated_factory();
  return AppendJson(payload, *factory->GetPrototype(field->message_type()), out);
}

absl::Status PiecewiseEncoder::End(std::string& out) {
  if (!partial_.empty()) return Unreadable(prototype_);
  if (list_ == nullptr) return AppendJson(others_, prototype_, out);
  std::string object;
  RETURN_IF_ERROR(AppendJson(others_, prototype_, object));
  out.append(object == "{}" ? "]" : "],").append(object, 1);
  return {};
}

}  // namespace bulkhead::gateway
