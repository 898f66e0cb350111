#include "shared/etcd_files/checksums.h"

#include <openssl/evp.h>

#include <boost/crc.hpp>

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

}  // namespace

uint32_t ExtendCrc32c(uint32_t crc, std::string_view bytes) {
  // Boost resumes from the remainder, which is the checksum before its last two steps.
  boost::crc_optimal<32, kCastagnoli, UINT32_MAX, UINT32_MAX, true, true> sum(ReverseBits(~crc));
  sum.process_bytes(bytes.data(), bytes.size());
  return sum.checksum();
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
