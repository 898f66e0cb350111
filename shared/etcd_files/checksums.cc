#include "shared/etcd_files/checksums.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <boost/crc.hpp>
#include <cstring>

#include "shared/base/check.h"

namespace bulkhead::etcd_files {
namespace {

constexpr uint32_t kCastagnoli = 0x1EDC6F41;

uint32_t ReverseBits(uint32_t bits) {
  bits = (bits & 0x55555555) << 1 | (bits >> 1 & 0x55555555);
  bits = (bits & 0x33333333) << 2 | (bits >> 2 & 0x33333333);
  bits = (bits & 0x0F0F0F0F) << 4 | (bits >> 4 & 0x0F0F0F0F);
  return __builtin_bswap32(bits);
}

#if defined(__x86_64__)
// Many times faster than a table.
[[gnu::target("sse4.2")]] uint32_t ExtendByInstruction(uint32_t crc, std::string_view bytes) {
  uint64_t remainder = ~crc;
  for (uint64_t word = 0; bytes.size() >= sizeof word; bytes.remove_prefix(sizeof word)) {
    std::memcpy(&word, bytes.data(), sizeof word);
    remainder = __builtin_ia32_crc32di(remainder, word);
  }
  for (const char byte : bytes) remainder = __builtin_ia32_crc32qi(remainder, byte);
  return ~static_cast<uint32_t>(remainder);
}
#endif

}  // namespace

uint32_t ExtendCrc32c(uint32_t crc, std::string_view bytes) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("sse4.2")) return ExtendByInstruction(crc, bytes);
#endif
  // Boost resumes from the remainder, which is the checksum before its last two steps.
  boost::crc_optimal<32, kCastagnoli, UINT32_MAX, UINT32_MAX, true, true> sum(ReverseBits(~crc));
  sum.process_bytes(bytes.data(), bytes.size());
  return sum.checksum();
}

// A CRC is linear, so what the earlier bytes add to it is the same whatever follows them.
uint32_t JoinCrc32c(uint32_t crc, uint32_t next_crc, size_t next_size) {
  static constexpr std::array<char, 1024> kZeros{};
  crc = ~crc;
  while (next_size > 0) {
    const size_t size = std::min(next_size, kZeros.size());
    crc = ExtendCrc32c(crc, {kZeros.data(), size});
    next_size -= size;
  }
  return ~crc ^ next_crc;
}

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK(context_ != nullptr && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

void Sha256::Add(std::string_view bytes) {
  CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Sha256::Finish() {
  std::string digest(kBytes, '\0');
  auto* out = reinterpret_cast<unsigned char*>(digest.data());
  CHECK(EVP_DigestFinal_ex(context_.get(), out, nullptr) == 1);
  return digest;
}

}  // namespace bulkhead::etcd_files
