#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "shared/base/time.h"
#include "tools/bench/options.h"

// The keys and values that we write. Each is a function of a number, so that an answer can be
// checked without remembering what was sent.
namespace bulkhead::bench {

// Turns consecutive numbers into ones that look unrelated.
uint64_t Scramble(uint64_t number);

// A key is its number in hexadecimal, padded with zeros.
uint64_t KeysOfSize(uint32_t size);
void MakeKey(uint64_t number, uint32_t size, std::string& key);

// The key of a run's `index`th write.
void ChooseKey(const Options& options, uint64_t seed, uint64_t index, std::string& key);

// Bytes that do not compress, and differ from seed to seed.
void MakeValue(uint64_t seed, uint32_t size, std::string& value);

// A stamped value carries the time when it was made, in its first bytes.
inline constexpr uint32_t kStampBytes = 8;
void MakeStampedValue(TimePoint now, uint32_t size, std::string& value);
// Returns nothing unless the whole value is what MakeStampedValue makes.
std::optional<TimePoint> ReadStamp(std::string_view value, uint32_t size);

}  // namespace bulkhead::bench
