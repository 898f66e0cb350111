#pragma once

#include <functional>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "supervisor/settings/flag_table.h"
#include "supervisor/settings/flag_values.h"

// Makes the table's rows. A `field` is a pointer to a member of Settings or of Config, or a
// function from Settings& to a reference, such as Nested returns.
namespace bulkhead::supervisor {

template <typename Field>
auto& FieldOf(Settings& settings, const Field& field) {
  if constexpr (std::is_invocable_v<Field, Settings&>) {
    return std::invoke(field, settings);
  } else {
    return std::invoke(field, settings.config);
  }
}

template <typename Outer, typename Inner>
auto Nested(Outer outer, Inner inner) {
  return [=](Settings & settings) -> auto& { return FieldOf(settings, outer).*inner; };
}

template <typename T>
using FieldFinder = std::function<T&(Settings&)>;

template <typename Field>
auto Finder(Field field) {
  using T = std::remove_reference_t<decltype(FieldOf(std::declval<Settings&>(), field))>;
  return FieldFinder<T>([field](Settings& settings) -> T& { return FieldOf(settings, field); });
}

template <typename T>
Flag MakeFlag(std::string name, std::string default_value, const FieldFinder<T>& find,
              std::string help) {
  Flag flag{std::move(name), std::move(default_value), std::move(help),
            [find](std::string_view value, Settings& settings, Warnings& /*warnings*/) {
              return ParseValue(value, find(settings));
            }};
  flag.get = [find](Settings settings) { return FormatValue(find(settings)); };
  flag.is_bool = std::is_same_v<T, bool>;
  flag.is_duration = std::is_same_v<T, Duration>;
  flag.is_list = !std::is_scalar_v<T> && !flag.is_duration && !std::is_same_v<T, std::string>;
  return flag;
}

// A value in the syntax of its type: see flag_values.h.
template <typename Field>
Flag Plain(std::string name, std::string default_value, Field field, std::string help) {
  return MakeFlag(std::move(name), std::move(default_value), Finder(field), std::move(help));
}

// Each of these wraps a Plain flag, to restrict or rewrite its values.
Flag OneOf(std::vector<std::string> choices, Flag text);
// Reads each of `aliases` as the word that it maps to. With `any_case`, "INFO" is "info".
Flag WithAliases(std::map<std::string, std::string> aliases, bool any_case, Flag text);
Flag Between(int64_t min, int64_t max, Flag number);
Flag Path(Flag text);  // Made absolute.
Flag Urls(Flag list);  // Checked, sorted and put in canonical form.
// A number or a duration that etcd lets be negative, which is read as 0.
Flag ZeroIfNegative(Flag flag);
// A duration that is written as a whole number of `unit`, which is called `unit_name`.
Flag CountOf(Duration unit, std::string unit_name, Flag duration);
// A boolean that is written as one of two words.
Flag Either(const std::string& if_false, const std::string& if_true, Flag boolean);

}  // namespace bulkhead::supervisor
