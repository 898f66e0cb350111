#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// The file format of bbolt, the B+tree in which etcd keeps its data. Structures are stored as they
// are laid out, in the host's byte order.
namespace bulkhead::bolt {

inline constexpr uint32_t kMagic = 0xED0CDAED;
inline constexpr uint32_t kFormatVersion = 2;
inline constexpr uint64_t kMetaPages = 2;
// In Meta::freelist: no freelist is stored, and every page that no tree uses is free.
inline constexpr uint64_t kNoFreelist = UINT64_MAX;

enum class PageKind : uint16_t { kBranch = 0x01, kLeaf = 0x02, kMeta = 0x04, kFreelist = 0x10 };

struct PageHeader {
  uint64_t id;
  PageKind kind;
  uint16_t count;
  uint32_t overflow;  // How many more pages follow, with no header of their own.
};

// The value of a leaf element that is a bucket. With a root of 0, its one leaf follows.
struct BucketHeader {
  uint64_t root;
  uint64_t sequence;
};

struct Meta {
  uint32_t magic;
  uint32_t version;
  uint32_t page_bytes;
  uint32_t flags;
  BucketHeader buckets;
  uint64_t freelist;
  uint64_t page_count;
  uint64_t transaction;
  uint64_t checksum;
};

// In both, `offset` leads from the element to its key.
struct BranchElement {
  uint32_t offset;
  uint32_t key_bytes;
  uint64_t child;
};

struct LeafElement {
  static constexpr uint32_t kBucketFlag = 1;

  uint32_t flags;
  uint32_t offset;
  uint32_t key_bytes;
  uint32_t value_bytes;
};

inline constexpr size_t kElementBytes = 16;
static_assert(sizeof(PageHeader) == 16 && sizeof(Meta) == 64 &&
              sizeof(BranchElement) == kElementBytes && sizeof(LeafElement) == kElementBytes);

template <typename T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// `bytes` must be long enough.
template <typename T>
T Load(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// FNV-1a, of all but the checksum itself.
inline uint64_t ChecksumOf(const Meta& meta) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : BytesOf(meta).substr(0, offsetof(Meta, checksum))) {
    hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  }
  return hash;
}

}  // namespace bulkhead::bolt
