#include "shared/etcd_files/schema.h"

#include <boost/endian/conversion.hpp>

namespace bulkhead::etcd_files {
namespace {

constexpr size_t kIntegerBytes = 8;
constexpr size_t kRevisionBytes = 2 * kIntegerBytes + 1;

}  // namespace

std::string EncodeInteger(uint64_t value) {
  std::string bytes(kIntegerBytes, '\0');
  boost::endian::store_big_u64(reinterpret_cast<unsigned char*>(bytes.data()), value);
  return bytes;
}

std::optional<uint64_t> DecodeInteger(std::string_view bytes) {
  if (bytes.size() != kIntegerBytes) return std::nullopt;
  return boost::endian::load_big_u64(reinterpret_cast<const unsigned char*>(bytes.data()));
}

std::optional<RevisionKey> RevisionKey::Decode(std::string_view bytes) {
  const bool is_delete = bytes.size() == kRevisionBytes + 1 && bytes.back() == 't';
  if (is_delete) bytes.remove_suffix(1);
  if (bytes.size() != kRevisionBytes || bytes[kIntegerBytes] != '_') return std::nullopt;
  const auto integer_at = [&](size_t offset) {
    return static_cast<int64_t>(DecodeInteger(bytes.substr(offset, kIntegerBytes)).value_or(0));
  };
  const RevisionKey key{integer_at(0), integer_at(kIntegerBytes + 1), is_delete};
  if (key.revision < 0 || key.sub < 0) return std::nullopt;
  return key;
}

void RevisionKey::AppendTo(std::string& out) const {
  out.append(EncodeInteger(revision)).append("_").append(EncodeInteger(sub));
  if (is_delete) out.push_back('t');
}

std::string RevisionKey::Encode() const {
  std::string bytes;
  AppendTo(bytes);
  return bytes;
}

}  // namespace bulkhead::etcd_files
