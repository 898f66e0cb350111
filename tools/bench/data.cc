#include "tools/bench/data.h"

#include <algorithm>
#include <cstring>

#include "shared/base/check.h"

namespace bulkhead::bench {

uint64_t Scramble(uint64_t number) {  // SplitMix64.
  number = (number + 1) * 0x9e3779b97f4a7c15;
  number = (number ^ (number >> 30)) * 0xbf58476d1ce4e5b9;
  number = (number ^ (number >> 27)) * 0x94d049bb133111eb;
  return number ^ (number >> 31);
}

uint64_t KeysOfSize(uint32_t size) { return size >= 16 ? UINT64_MAX : uint64_t{1} << (4 * size); }

void MakeKey(uint64_t number, uint32_t size, std::string& key) {
  CHECK(number < KeysOfSize(size));
  key.assign(size, '0');
  for (; number != 0; number /= 16) key[--size] = "0123456789abcdef"[number % 16];
}

void ChooseKey(const Options& options, uint64_t seed, uint64_t index, std::string& key) {
  const uint64_t number = options.sequential_keys ? index : Scramble(seed ^ index);
  MakeKey(number % options.key_space_size, options.key_size, key);
}

void MakeValue(uint64_t seed, uint32_t size, std::string& value) {
  value.resize(size);
  const uint64_t base = Scramble(seed);
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = Scramble(base + offset);
    std::memcpy(&value[offset], &word, std::min(sizeof(word), size - offset));
  }
}

void MakeStampedValue(TimePoint now, uint32_t size, std::string& value) {
  CHECK(size >= kStampBytes);
  const int64_t stamp = now.time_since_epoch().count();
  MakeValue(stamp, size, value);
  std::memcpy(value.data(), &stamp, kStampBytes);
}

std::optional<TimePoint> ReadStamp(std::string_view value, uint32_t size) {
  if (value.size() != size || size < kStampBytes) return std::nullopt;
  int64_t stamp = 0;
  std::memcpy(&stamp, value.data(), kStampBytes);
  const TimePoint time{Duration(stamp)};
  thread_local std::string expected;
  MakeStampedValue(time, size, expected);
  if (value != expected) return std::nullopt;
  return time;
}

}  // namespace bulkhead::bench
