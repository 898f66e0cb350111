#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>

// bcrypt, in the form that etcd stores. A hash takes tens of milliseconds. Any thread may call.
namespace bulkhead::auth {

inline constexpr uint64_t kDefaultCost = 10;
inline bool IsCost(uint64_t cost) { return cost >= 4 && cost <= 31; }
// bcrypt reads no further.
inline constexpr size_t kPasswordBytesMax = 72;

// Whether a new password can be hashed whole.
absl::Status ValidatePassword(std::string_view password);

// A cost that bcrypt does not have becomes the default. The salt is made from `seed`, or is random
// if that is empty. A password with a zero byte gets an empty hash, which nothing matches.
std::string HashPassword(std::string_view password, uint64_t cost, std::string_view seed = {});

bool PasswordMatches(std::string_view password, const std::string& hash);

// A short fingerprint of a bcrypt hash, which reveals neither the hash nor its salt.
std::string PasswordDigest(std::string_view hash);

}  // namespace bulkhead::auth
