#include "shared/base/base64.h"

#include <array>
#include <cstdint>
#include <cstring>

namespace bulkhead {
namespace {

constexpr std::string_view kAlphabet =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// The two characters for each value of 12 bits.
constexpr auto kPairs = [] {
  std::array<std::array<char, 2>, 4096> pairs{};
  for (size_t bits = 0; bits < pairs.size(); ++bits)
    pairs[bits] = {kAlphabet[bits >> 6], kAlphabet[bits & 63]};
  return pairs;
}();

constexpr uint32_t kInvalid = 1 << 24;

// For each of a group's four places, the bits that a character there adds to the group's 24.
constexpr auto kBits = [] {
  std::array<std::array<uint32_t, 256>, 4> bits{};
  for (size_t place = 0; place < bits.size(); ++place) {
    bits[place].fill(kInvalid);
    for (uint32_t value = 0; value < kAlphabet.size(); ++value)
      bits[place][static_cast<uint8_t>(kAlphabet[value])] = value << (18 - 6 * place);
  }
  return bits;
}();

inline void EncodeGroup(const char* bytes, char* text) {
  const auto at = [bytes](int i) -> uint32_t { return static_cast<uint8_t>(bytes[i]); };
  const uint32_t group = at(0) << 16 | at(1) << 8 | at(2);
  std::memcpy(text, kPairs[group >> 12].data(), 2);
  std::memcpy(text + 2, kPairs[group & 4095].data(), 2);
}

// The result includes kInvalid if a character is not of the alphabet.
inline uint32_t DecodeGroup(const char* text, char* bytes) {
  const auto at = [text](int i) { return kBits[i][static_cast<uint8_t>(text[i])]; };
  const uint32_t group = at(0) | at(1) | at(2) | at(3);
  bytes[0] = static_cast<char>(group >> 16);
  bytes[1] = static_cast<char>(group >> 8);
  bytes[2] = static_cast<char>(group);
  return group;
}

}  // namespace

void AppendBase64(std::string_view bytes, std::string& out) {
  const size_t start = out.size();
  out.resize(start + (bytes.size() + 2) / 3 * 4);
  char* text = out.data() + start;
  for (; bytes.size() >= 3; bytes.remove_prefix(3), text += 4) EncodeGroup(&bytes[0], text);
  if (bytes.empty()) return;
  std::array<char, 3> last{};
  bytes.copy(last.data(), last.size());
  EncodeGroup(last.data(), text);
  std::memset(text + 1 + bytes.size(), '=', 3 - bytes.size());
}

bool DecodeBase64(std::string_view text, std::string& bytes) {
  if (text.size() % 4 == 1) return false;
  const size_t size = text.size() * 3 / 4;
  bytes.resize((text.size() + 3) / 4 * 3);
  char* next = bytes.data();
  uint32_t all = 0;
  for (; text.size() >= 4; text.remove_prefix(4), next += 3) all |= DecodeGroup(&text[0], next);
  if (!text.empty()) {
    std::array<char, 4> last = {'A', 'A', 'A', 'A'};
    text.copy(last.data(), last.size());
    all |= DecodeGroup(last.data(), next);
  }
  bytes.resize(size);
  return (all & kInvalid) == 0;
}

}  // namespace bulkhead
