#pragma once

#include <map>
#include <msgpack.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "shared/base/log.h"
#include "shared/base/time.h"

// Structs as MessagePack maps. It is slow to compile, so only .cc files include it. Each lists a
// type's fields once, for both directions, in this namespace:
//
//   void Fields(Reply& value, auto&& visit) { CODEC_FIELD(error); ... }
//   CODEC_FOR(Reply);  // Defines control::Encode and Decode, as declared in protocol.h.
#define CODEC_FIELD(member) visit(#member, value.member)
#define CODEC_FOR(T)                     \
  template std::string Encode(const T&); \
  template std::optional<T> Decode(std::string_view)

namespace bulkhead::control {

// Passing a FieldVisitor makes the compiler look for Fields in this namespace, whatever the
// struct's namespace is.
template <typename Function>
struct FieldVisitor : Function {};
template <typename Function>
FieldVisitor(Function) -> FieldVisitor<Function>;

struct IgnoreField {
  void operator()(const char* /*name*/, const auto& /*field*/) const {}
};

template <typename T>
concept HasFields = requires(T& value) {
  Fields(value, IgnoreField{});
};

struct Codec {
  using Packer = msgpack::packer<msgpack::sbuffer>;
  using LogField = std::tuple<std::string, std::string, bool>;

  template <typename T>
  static void Pack(Packer& packer, const T& value) {
    if constexpr (HasFields<T>) {
      T& fields = const_cast<T&>(value);  // These visitors only read.
      uint32_t count = 0;
      Fields(fields, FieldVisitor{[&](const char* /*name*/, const auto& /*field*/) { ++count; }});
      packer.pack_map(count);
      Fields(fields, FieldVisitor{[&](const char* name, const auto& field) {
               packer.pack(name);
               Pack(packer, field);
             }});
    } else if constexpr (std::is_enum_v<T>) {
      packer.pack(static_cast<std::underlying_type_t<T>>(value));
    } else {
      packer.pack(value);
    }
  }
  template <typename T>
  static void Pack(Packer& packer, const std::vector<T>& items) {
    packer.pack_array(items.size());
    for (const T& item : items) Pack(packer, item);
  }
  static void Pack(Packer& packer, Duration value) { packer.pack(value.count()); }
  static void Pack(Packer& packer, const log::Field& field) {
    packer.pack(LogField(field.key, field.value, field.is_number));
  }

  template <typename T>
  static void Unpack(const msgpack::object& object, T& value) {
    if constexpr (HasFields<T>) {
      const auto map = object.as<std::map<std::string, msgpack::object>>();
      Fields(value, FieldVisitor{[&](const char* name, auto& field) {
               if (const auto found = map.find(name); found != map.end())
                 Unpack(found->second, field);
             }});
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(object.as<std::underlying_type_t<T>>());
    } else {
      value = object.as<T>();
    }
  }
  template <typename T>
  static void Unpack(const msgpack::object& object, std::vector<T>& items) {
    items.clear();
    for (const auto& item : object.as<std::vector<msgpack::object>>())
      Unpack(item, items.emplace_back());
  }
  static void Unpack(const msgpack::object& object, Duration& value) {
    value = Duration(object.as<int64_t>());
  }
  static void Unpack(const msgpack::object& object, std::vector<log::Field>& fields) {
    for (const auto& [key, text, is_number] : object.as<std::vector<LogField>>()) {
      fields.emplace_back(key, text).is_number = is_number;
    }
  }
};

template <typename T>
std::string Encode(const T& value) {
  msgpack::sbuffer buffer;
  Codec::Packer packer(buffer);
  Codec::Pack(packer, value);
  return {buffer.data(), buffer.size()};
}

template <typename T>
std::optional<T> Decode(std::string_view bytes) {
  try {
    // No count in valid input can exceed the input's length.
    const size_t most = bytes.size();
    const msgpack::unpack_limit limit(most, most, most, most, most, /*depth=*/8);
    // Strings stay where they are, so a field that T lacks costs nothing.
    const auto in_place = [](msgpack::type::object_type, size_t, void*) { return true; };
    const auto handle = msgpack::unpack(bytes.data(), bytes.size(), in_place, nullptr, limit);
    T value;
    Codec::Unpack(*handle, value);
    return value;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

}  // namespace bulkhead::control
