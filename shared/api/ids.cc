#include "shared/api/ids.h"

#include <absl/strings/str_join.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>

namespace bulkhead {
namespace {

uint64_t HashToId(const std::string& bytes) {
  std::array<unsigned char, SHA_DIGEST_LENGTH> digest{};
  SHA1(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(), digest.data());
  uint64_t id = 0;
  for (size_t i = 0; i < sizeof id; ++i) id = id << 8 | digest[i];
  return id;
}

}  // namespace

uint64_t MemberId(std::vector<std::string> peer_urls, std::string_view salt) {
  std::sort(peer_urls.begin(), peer_urls.end());
  return HashToId(absl::StrJoin(peer_urls, "").append(salt));
}

uint64_t ClusterId(std::vector<uint64_t> founding_member_ids) {
  std::sort(founding_member_ids.begin(), founding_member_ids.end());
  std::string bytes;
  for (const uint64_t id : founding_member_ids) {
    for (int shift = 56; shift >= 0; shift -= 8) bytes.push_back(static_cast<char>(id >> shift));
  }
  return HashToId(bytes);
}

}  // namespace bulkhead
