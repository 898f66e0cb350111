#include "shared/auth/token_scheme.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/time/time.h>

#include <cerrno>
#include <cstdio>
#include <map>
#include <memory>
#include <system_error>

#include "shared/base/quote.h"
#include "shared/base/status.h"

namespace bulkhead::auth {
namespace {

using Options = std::map<std::string, std::string>;

constexpr size_t kKeyBytesMax = 1 << 20;

std::string Take(Options& options, const std::string& name) {
  const auto option = options.extract(name);
  return option.empty() ? "" : option.mapped();
}

absl::StatusOr<std::string> TakeFile(Options& options, const std::string& name) {
  const std::string path = Take(options, name);
  if (path.empty()) return std::string();
  const auto fail = [&](const std::string& why) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", name, " ", QuoteAscii(path), ": ", why));
  };
  const auto close = [](std::FILE* file) { (void)std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"), close);
  if (!file) return fail(std::generic_category().message(errno));
  std::string bytes(kKeyBytesMax + 1, '\0');
  const size_t size = std::fread(bytes.data(), 1, bytes.size(), file.get());
  if (std::ferror(file.get()) != 0) return fail(std::generic_category().message(errno));
  if (size == 0 || size > kKeyBytesMax) return fail("it is empty, or too large for a key");
  return bytes.substr(0, size);
}

absl::Status TakeJwtOptions(Options& options, TokenScheme& scheme) {
  if (const std::string text = Take(options, "ttl"); !text.empty()) {
    absl::Duration ttl;
    if (!absl::ParseDuration(text, &ttl) || ttl <= absl::ZeroDuration() ||
        ttl == absl::InfiniteDuration()) {
      return absl::InvalidArgumentError("ttl must be a positive duration such as 10m, not " +
                                        QuoteAscii(text));
    }
    scheme.jwt_ttl = absl::ToChronoNanoseconds(ttl);
  }
  const absl::StatusOr<std::string> public_key = TakeFile(options, "pub-key");
  RETURN_IF_ERROR(public_key.status());
  const absl::StatusOr<std::string> private_key = TakeFile(options, "priv-key");
  RETURN_IF_ERROR(private_key.status());
  const std::string method = Take(options, "sign-method");
  auto signer = Signer::Make(method, *public_key, *private_key);
  RETURN_IF_ERROR(signer.status());
  scheme.jwt.emplace(method, *std::move(signer));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TokenScheme> TokenScheme::Load(std::string_view flag) {
  const std::vector<std::string> items = absl::StrSplit(ToAbsl(flag), ',');
  Options options;
  for (size_t i = 1; i < items.size(); ++i) {
    const std::vector<std::string> pair = absl::StrSplit(items[i], '=');
    if (pair.size() != 2)
      return absl::InvalidArgumentError("option " + QuoteAscii(items[i]) + " is not name=value");
    if (!options.emplace(pair[0], pair[1]).second)
      return absl::InvalidArgumentError("option " + QuoteAscii(pair[0]) + " is given twice");
  }
  const std::string kind = items.empty() ? "" : items.front();
  TokenScheme scheme;
  scheme.simple = kind == "simple";
  if (kind == "jwt") {
    RETURN_IF_ERROR(TakeJwtOptions(options, scheme));
  } else if (!scheme.simple && !kind.empty()) {
    return absl::InvalidArgumentError("the kind of token must be simple or jwt, not " +
                                      QuoteAscii(kind));
  }
  for (const auto& [name, value] : options) scheme.ignored.push_back(name);
  return scheme;
}

}  // namespace bulkhead::auth
