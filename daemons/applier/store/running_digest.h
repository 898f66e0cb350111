#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>

namespace bulkhead::applier {

// Raised when anything is folded or hashed differently, so that releases which would disagree do
// not compare digests.
inline constexpr uint32_t kDigestScheme = 1;

// Hashes of numbers in order, and of bytes. Neither resists an adversary.
uint64_t HashNumbers(uint64_t seed, std::initializer_list<uint64_t> numbers);
uint64_t HashBytes(uint64_t seed, std::string_view bytes);

// A chained hash of the effects of every entry since `start_index`. Members that applied those
// entries identically have the same value, and values that differ once stay different.
//
// It covers only what must be equal everywhere. That leaves out password hashes, which etcd 3.4
// salts on each member, the table of tokens, and the time that leases have left.
struct RunningDigest {
  void Fold(std::initializer_list<uint64_t> numbers) { value = HashNumbers(value, numbers); }

  // 0 for a store that was imported, or last written by a release that keeps no digest.
  uint64_t start_index = 0;
  uint64_t value = 0;
  // The hash of the keys, leases, users, roles and alarms at `start_index`, or 0 until it is
  // computed.
  uint64_t start_hash = 0;
  // The applied index when this member learnt that it differs from the majority, or 0.
  uint64_t diverged_at = 0;
};

}  // namespace bulkhead::applier
