#include "shared/auth/jwt.h"

#include <absl/strings/escaping.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "shared/base/status.h"

namespace bulkhead::auth {
namespace {

using Json = nlohmann::json;

// Far beyond any real revision, and exact both as a double and as an integer.
constexpr double kRevisionMax = 0x1p62;

std::string Encode(const Json& object) {
  return absl::WebSafeBase64Escape(object.dump(-1, ' ', false, Json::error_handler_t::replace));
}

// An empty object if the part is anything but an object.
Json Decode(std::string_view part) {
  std::string text;
  if (!absl::WebSafeBase64Unescape(ToAbsl(part), &text)) return Json::object();
  Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  return object.is_object() ? std::move(object) : Json::object();
}

// Leaves `time` alone if there is no such claim.
bool ReadTime(const Json& claims, const char* name, double& time) {
  const auto found = claims.find(name);
  if (found == claims.end()) return true;
  if (found->is_number()) time = found->get<double>();
  return found->is_number();
}

}  // namespace

absl::StatusOr<std::string> Jwt::Issue(const std::string& username, uint64_t revision,
                                       int64_t expiry, std::string_view password_digest) const {
  const std::string data =
      Encode({{"alg", method_}, {"typ", "JWT"}}) + '.' +
      Encode({{"exp", expiry},
              {"password_digest", absl::WebSafeBase64Escape(ToAbsl(password_digest))},
              {"revision", revision},
              {"username", username}});
  const absl::StatusOr<std::string> signature = signer_->Sign(data);
  RETURN_IF_ERROR(signature.status());
  return data + '.' + *signature;
}

std::optional<Claims> Jwt::Read(std::string_view token) const {
  if (std::ranges::count(token, '.') != 2) return std::nullopt;
  const size_t first_dot = token.find('.');
  const size_t last_dot = token.rfind('.');
  // The token has no say in how it is verified, and nothing in it is parsed before that.
  if (!signer_->Verify(token.substr(0, last_dot), token.substr(last_dot + 1))) return std::nullopt;
  Json header = Decode(token.substr(0, first_dot));
  Json body = Decode(token.substr(first_dot + 1, last_dot - first_dot - 1));
  Claims claims;
  if (header["alg"] != method_ || !body["username"].is_string() || !body["revision"].is_number() ||
      !ReadTime(body, "exp", claims.expiry) || !ReadTime(body, "nbf", claims.not_before)) {
    return std::nullopt;
  }
  claims.username = body["username"].get<std::string>();
  claims.revision =
      static_cast<uint64_t>(std::clamp(body["revision"].get<double>(), 0.0, kRevisionMax));
  if (const Json& digest = body["password_digest"];
      digest.is_string() &&
      !absl::WebSafeBase64Unescape(digest.get<std::string>(), &claims.password_digest)) {
    return std::nullopt;
  }
  return claims;
}

}  // namespace bulkhead::auth
