#include "daemons/applier/store/running_digest.h"

#include <xxhash.h>

#include <bit>

namespace bulkhead::applier {

static_assert(std::endian::native == std::endian::little, "members compare hashes of numbers");

uint64_t HashNumbers(uint64_t seed, std::initializer_list<uint64_t> numbers) {
  return XXH3_64bits_withSeed(numbers.begin(), numbers.size() * sizeof(uint64_t), seed);
}

uint64_t HashBytes(uint64_t seed, std::string_view bytes) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace bulkhead::applier
