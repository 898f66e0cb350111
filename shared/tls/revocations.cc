#include "shared/tls/revocations.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "shared/base/status.h"
#include "shared/tls/x509.h"

namespace bulkhead::tls {
namespace {

constexpr char kInteger = 0x02;
constexpr char kBitString = 0x03;
constexpr char kUtcTime = 0x17;
constexpr char kGeneralizedTime = 0x18;
constexpr char kSequence = 0x30;
constexpr char kExtensions = static_cast<char>(0xa0);
constexpr uint32_t kEmptySlot = UINT32_MAX;

// Removes the first element and returns its contents, if it is whole and has this tag.
std::optional<std::string_view> Take(std::string_view& der, char tag) {
  if (der.size() < 2 || der[0] != tag) return std::nullopt;
  size_t header = 2;
  size_t size = static_cast<uint8_t>(der[1]);
  if (size >= 0x80) {
    const size_t digits = size - 0x80;
    if (digits == 0 || digits > sizeof(uint32_t) || der.size() < header + digits) {
      return std::nullopt;
    }
    size = 0;
    for (const char digit : der.substr(header, digits))
      size = size << 8 | static_cast<uint8_t>(digit);
    header += digits;
  }
  if (size > der.size() - header) return std::nullopt;
  const std::string_view contents = der.substr(header, size);
  der.remove_prefix(header + size);
  return contents;
}

bool TakeTime(std::string_view& der) { return Take(der, kUtcTime) || Take(der, kGeneralizedTime); }

std::string_view WithoutLeadingZeros(std::string_view number) {
  return number.substr(std::min(number.find_first_not_of('\0'), number.size()));
}

// In two's complement. Some authorities have issued negative serial numbers.
std::string Negated(std::string_view number) {
  std::string result(number);
  unsigned carry = 1;
  for (size_t i = result.size(); i-- > 0; carry >>= 8) {
    carry += static_cast<uint8_t>(~result[i]);
    result[i] = static_cast<char>(carry);
  }
  return result;
}

}  // namespace

absl::StatusOr<Revocations> Revocations::Parse(std::string_view file) {
  Revocations all;
  if (std::string_view rest = file; all.TakeList(rest)) {
    while (rest.starts_with(kSequence)) {
      if (!all.TakeList(rest)) {
        return absl::InvalidArgumentError("a revocation list is damaged or cut short");
      }
    }
  } else {
    all = {};
    RETURN_IF_ERROR(
        ForEachPemRevocationList(file, [&all](std::string_view der) { return all.TakeList(der); }));
  }
  all.BuildIndex();
  return all;
}

// A CertificateList of RFC 5280, section 5.1.
bool Revocations::TakeList(std::string_view& der) {
  auto list = Take(der, kSequence);
  if (!list) return false;
  auto fields = Take(*list, kSequence);
  if (!fields || !Take(*list, kSequence) || !Take(*list, kBitString)) return false;
  Take(*fields, kInteger);  // The version.
  const bool has_algorithm = Take(*fields, kSequence).has_value();
  const bool has_issuer = Take(*fields, kSequence).has_value();
  if (!has_algorithm || !has_issuer || !TakeTime(*fields)) return false;
  TakeTime(*fields);  // The next update.
  const std::string_view entries = Take(*fields, kSequence).value_or("");
  Take(*fields, kExtensions);
  return fields->empty() && AddEntries(entries);
}

bool Revocations::AddEntries(std::string_view entries) {
  for (std::string negated; !entries.empty(); ++count_) {
    auto entry = Take(entries, kSequence);
    if (!entry) return false;
    auto serial = Take(*entry, kInteger);
    if (!serial || serial->empty() || serial->size() > UINT8_MAX || !TakeTime(*entry)) return false;
    if (static_cast<int8_t>(serial->front()) < 0) serial = negated = Negated(*serial);
    const std::string_view magnitude = WithoutLeadingZeros(*serial);
    serials_.append(1, static_cast<char>(magnitude.size())).append(magnitude);
  }
  return true;
}

void Revocations::BuildIndex() {
  slots_.assign(std::bit_ceil(2 * count_), kEmptySlot);
  for (uint32_t offset = 0; offset < serials_.size(); offset += 1 + SerialAt(offset).size()) {
    slots_[SlotOf(SerialAt(offset))] = offset;
  }
}

std::string_view Revocations::SerialAt(uint32_t offset) const {
  return std::string_view(serials_).substr(offset + 1, static_cast<uint8_t>(serials_[offset]));
}

size_t Revocations::SlotOf(std::string_view serial) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(serial) & mask;
  while (slots_[slot] != kEmptySlot && SerialAt(slots_[slot]) != serial) slot = (slot + 1) & mask;
  return slot;
}

bool Revocations::Contains(const X509* certificate) const {
  return count_ > 0 && slots_[SlotOf(WithoutLeadingZeros(SerialBytes(certificate)))] != kEmptySlot;
}

}  // namespace bulkhead::tls
