#include "shared/etcd_files/checksums.h"

#include <isa-l/crc.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "shared/base/check.h"

namespace bulkhead::etcd_files {

uint32_t ExtendCrc32c(uint32_t crc, std::string_view bytes) {
  constexpr size_t kCallBytesMax = 1 << 30;  // ISA-L takes the length as an int.
  // crc32_iscsi takes and returns the bare remainder: it does neither of CRC-32C's inversions.
  uint32_t remainder = ~crc;
  while (!bytes.empty()) {
    const size_t size = std::min(bytes.size(), kCallBytesMax);
    // It only reads the buffer, although the parameter is not const.
    auto* buffer = reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data()));
    remainder = crc32_iscsi(buffer, static_cast<int>(size), remainder);
    bytes.remove_prefix(size);
  }
  return ~remainder;
}

// A CRC is linear: that of A followed by B is that of B, XORed with what remains of the CRC of A
// after as many zeros as B has bytes. The inversions here cancel those of ExtendCrc32c.
uint32_t JoinCrc32c(uint32_t crc, uint32_t next_crc, size_t next_size) {
  static constexpr std::array<char, 4096> kZeros{};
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
