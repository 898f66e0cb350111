#include "supervisor/flag_kinds.h"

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

}  // namespace bulkhead::supervisor
