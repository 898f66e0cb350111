#include <absl/strings/str_cat.h>

#include <string>
#include <string_view>

#include "shared/auth/password.h"
#include "shared/auth/token_scheme.h"
#include "shared/base/status.h"
#include "supervisor/flag_kinds.h"
#include "supervisor/flag_values.h"

namespace bulkhead::supervisor {
namespace {

// Adds a look at the settings once the flag has been read.
Flag Checked(absl::Status (*check)(const Config&, Warnings&), Flag flag) {
  flag.set = [check, set = std::move(flag.set)](std::string_view value, Settings& settings,
                                                Warnings& warnings) {
    RETURN_IF_ERROR(set(value, settings, warnings));
    return check(settings.config, warnings);
  };
  return flag;
}

absl::Status CheckToken(const Config& config, Warnings& warnings) {
  const absl::StatusOr<auth::TokenScheme> scheme = auth::TokenScheme::Load(config.auth_token);
  RETURN_IF_ERROR(scheme.status());
  for (const std::string& option : scheme->ignored) {
    warnings.push_back("the option " + Quote(option) + " of --auth-token does nothing");
  }
  return absl::OkStatus();
}

absl::Status CheckCost(const Config& config, Warnings& warnings) {
  if (!auth::IsCost(config.bcrypt_cost)) {
    warnings.push_back(absl::StrCat("--bcrypt-cost is not from 4 to 31, so ", auth::kDefaultCost,
                                    " is used instead"));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Flag> AuthFlags() {
  return {
      Checked(CheckToken,
              Plain("auth-token", "simple", &Config::auth_token,
                    "simple, or jwt,pub-key=FILE,priv-key=FILE,sign-method=METHOD,ttl=DURATION.")),
      CountOf(std::chrono::seconds(1), "seconds",
              Plain("auth-token-ttl", "300", &Config::auth_token_ttl,
                    "Seconds for which an unused simple token stays valid.")),
      Checked(CheckCost, Plain("bcrypt-cost", "10", &Config::bcrypt_cost,
                               "The cost of hashing a password, from 4 to 31.")),
  };
}

}  // namespace bulkhead::supervisor
