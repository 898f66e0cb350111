#include "supervisor/settings/unknown_keys.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "supervisor/settings/suggest.h"

namespace bulkhead::supervisor {
namespace {

bool HasWord(std::string_view key, std::initializer_list<absl::string_view> words) {
  const std::set<std::string> parts = absl::StrSplit(std::string(key), absl::ByAnyChar("-_. "));
  return std::ranges::any_of(words, [&](auto word) { return parts.contains(std::string(word)); });
}

// The key that was probably meant, or nothing.
std::string GuessKey(const std::string& key) {
  const std::string last = absl::StrReplaceAll(key.substr(key.rfind('.') + 1), {{"_", "-"}});
  // A key in the wrong section, or a flag's name in place of its key.
  if (const Flag* flag = FindFlag(last)) return flag->YamlKey();
  std::set<std::string> keys;
  for (const Flag& flag : FlagTable()) {
    const std::string whole = flag.YamlKey();
    if (whole.ends_with("." + last)) return whole;
    if (flag.is_listed) keys.insert({whole, whole.substr(0, whole.find('.'))});
  }
  const std::string whole = Closest(key, {keys.begin(), keys.end()});
  return whole.empty() ? Closest(last, {keys.begin(), keys.end()}) : whole;
}

bool IsGiven(const std::string& key, const RawSettings& known) {
  return std::ranges::any_of(
      known, [&](const auto& each) { return FindFlag(each.first)->YamlKey() == key; });
}

bool IsSafeToIgnore(const RawSetting& unknown, const std::string& meant, const RawSettings& known) {
  if (unknown.value.empty()) return true;
  // False is the default of every switch that adds a check.
  if (unknown.value == "false" && !HasWord(unknown.key, {"insecure", "gateway"})) return true;
  // An authority makes its side ask for certificates, whatever client-cert-auth says.
  const std::string section = meant.substr(0, meant.find('.') + 1);
  if (meant.ends_with(".client-cert-auth") && unknown.key.starts_with(section) &&
      IsGiven(section + "trusted-ca-file", known)) {
    return true;
  }
  // Without its name or its state, a member founds a cluster of its own.
  if (HasWord(unknown.key, {"name"}) && !IsGiven("name", known)) return false;
  if (HasWord(unknown.key, {"state"}) && !IsGiven("initial-cluster-state", known)) return false;
  return !IsSensitiveKey(unknown.key) && !IsSensitiveKey(meant);
}

}  // namespace

bool IsSensitiveKey(std::string_view key) {
  return key == "name" || key == "host-whitelist" || key == "enable-grpc-gateway" ||
         key.starts_with("initial-cluster") ||
         // Keys come in lower case, which hides the word breaks of a key in camel case.
         key.find("cert") != std::string_view::npos ||
         key.find("trusted") != std::string_view::npos ||
         HasWord(key, {"allowed", "allowlist", "auth", "bcrypt", "ca", "cipher", "cors", "crl",
                       "data", "dir", "directory", "discovery", "listen", "password", "security",
                       "ssl", "tls", "wal"});
}

absl::Status JudgeUnknownKey(const RawSetting& unknown, const RawSettings& known,
                             Warnings& warnings) {
  const std::string meant = GuessKey(unknown.key);
  const std::string hint = meant.empty() ? "" : absl::StrCat("; did you mean ", meant, "?");
  if (IsSafeToIgnore(unknown, meant, known)) {
    warnings.push_back(absl::StrCat(unknown.Source(), ": unknown key, which is ignored", hint));
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(unknown.Source(), ": unknown key", hint,
                   "\n  To ignore it could weaken security or misplace data."));
}

}  // namespace bulkhead::supervisor
