#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace bulkhead::etcd_files {

// Given `crc`, the CRC-32C of some bytes, returns the CRC-32C of those bytes followed by `bytes`.
// The CRC of no bytes is 0.
uint32_t ExtendCrc32c(uint32_t crc, std::string_view bytes);
// As ExtendCrc32c, where only the size and the CRC of the following bytes are known.
uint32_t JoinCrc32c(uint32_t crc, uint32_t next_crc, size_t next_size);

class Sha256 {
 public:
  static constexpr size_t kBytes = 32;

  Sha256();

  void Add(std::string_view bytes);
  // Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace bulkhead::etcd_files
