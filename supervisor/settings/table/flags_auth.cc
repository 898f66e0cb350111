#include <absl/strings/str_cat.h>

#include <string>

#include "shared/auth/password.h"
#include "shared/auth/token_scheme.h"
#include "shared/base/quote.h"
#include "supervisor/settings/flag_kinds.h"
#include "supervisor/settings/flag_values.h"

namespace bulkhead::supervisor {

std::vector<Flag> AuthFlags() {
  return {
      Plain("auth-token", "simple", &Config::auth_token,
            "simple, or jwt,pub-key=FILE,priv-key=FILE,sign-method=METHOD,ttl=DURATION."),
      CountOf(std::chrono::seconds(1), "seconds",
              Plain("auth-token-ttl", "300", &Config::auth_token_ttl,
                    "Seconds for which an unused simple token stays valid.")),
      Plain("bcrypt-cost", "10", &Config::bcrypt_cost,
            "The cost of hashing a password, from 4 to 31."),
  };
}

absl::Status CheckAuth(const Config& config, Warnings& warnings) {
  const absl::StatusOr<auth::TokenScheme> scheme = auth::TokenScheme::Load(config.auth_token);
  if (!scheme.ok())
    return absl::InvalidArgumentError(absl::StrCat("--auth-token: ", scheme.status().message()));
  for (const std::string& option : scheme->ignored) {
    warnings.push_back("the option " + Quote(option) + " of --auth-token does nothing");
  }
  if (!auth::IsCost(config.bcrypt_cost)) {
    warnings.push_back(absl::StrCat("--bcrypt-cost is not from 4 to 31, so ", auth::kDefaultCost,
                                    " is used instead"));
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::supervisor
