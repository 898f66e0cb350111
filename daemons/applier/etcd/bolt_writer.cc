#include "daemons/applier/etcd/bolt_writer.h"

#include "shared/base/check.h"

namespace bulkhead::applier {
namespace {

// bbolt panics when it rebalances the only child of a branch.
constexpr size_t kChildrenMin = 2;
// A node that held a large value gives its memory back.
constexpr size_t kNodeBytesKept = 64 << 10;

uint64_t PagesFor(uint64_t bytes) {
  return (bytes + BoltWriter::kPageBytes - 1) / BoltWriter::kPageBytes;
}

// A node takes another page rather than waste more than an eighth of itself, since etcd counts the
// file's size against its quota.
bool ShouldEnd(uint64_t bytes, uint64_t next_bytes) {
  const uint64_t room = PagesFor(bytes) * BoltWriter::kPageBytes;
  return bytes + next_bytes > room && bytes >= room - room / 8;
}

}  // namespace

std::string BoltWriter::Head(const Layout& layout) {
  std::string head;
  for (uint64_t page = 0; page < bolt::kMetaPages; ++page) {
    bolt::Meta meta{.magic = bolt::kMagic,
                    .version = bolt::kFormatVersion,
                    .page_bytes = kPageBytes,
                    .flags = 0,
                    .buckets = {layout.root, 0},
                    .freelist = bolt::kMetaPages,
                    .page_count = layout.page_count,
                    .transaction = bolt::kMetaPages - page,
                    .checksum = 0};
    meta.checksum = bolt::ChecksumOf(meta);
    head.append(bolt::BytesOf(bolt::PageHeader{page, bolt::PageKind::kMeta, 0, 0}))
        .append(bolt::BytesOf(meta));
    head.resize((page + 1) * kPageBytes);
  }
  head.append(bolt::BytesOf(bolt::PageHeader{bolt::kMetaPages, bolt::PageKind::kFreelist, 0, 0}));
  head.resize(kHeadPages * kPageBytes);
  return head;
}

void BoltWriter::AddTo(size_t level, std::string_view key, std::string_view value,
                       uint64_t child_or_flags) {
  CHECK(!key.empty() && key.size() + value.size() < INT32_MAX);
  if (level == levels_.size()) levels_.emplace_back();
  Node& node = levels_[level];
  if (ShouldEnd(node.bytes(), bolt::kElementBytes + key.size() + value.size())) {
    // A branch keeps one child back, in case this is the last.
    if (level == 0) {
      Emit(level, node.elements.size());
    } else if (node.elements.size() > kChildrenMin) {
      Emit(level, node.elements.size() - 1);
    }
  }
  node.elements.push_back(
      {static_cast<uint32_t>(key.size()), static_cast<uint32_t>(value.size()), child_or_flags});
  node.data.append(key).append(value);
}

void BoltWriter::Emit(size_t level, size_t count) {
  const Node& node = levels_[level];
  const std::string first_key = node.data.substr(0, node.elements.front().key_bytes);
  AddTo(level + 1, first_key, {}, WriteNode(level, count));
}

uint64_t BoltWriter::WriteNode(size_t level, size_t count) {
  Node& node = levels_[level];
  const size_t start = out_->size();
  out_->resize(start + sizeof(bolt::PageHeader));
  uint32_t data_bytes = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto [key_bytes, value_bytes, extra] = node.elements[i];
    const auto offset = static_cast<uint32_t>((count - i) * bolt::kElementBytes + data_bytes);
    if (level == 0) {
      const auto flags = static_cast<uint32_t>(extra);
      out_->append(bolt::BytesOf(bolt::LeafElement{flags, offset, key_bytes, value_bytes}));
    } else {
      out_->append(bolt::BytesOf(bolt::BranchElement{offset, key_bytes, extra}));
    }
    data_bytes += key_bytes + value_bytes;
  }
  out_->append(node.data, 0, data_bytes);
  const uint64_t pages = PagesFor(out_->size() - start);
  out_->resize(start + pages * kPageBytes);
  const bolt::PageHeader header{next_page_,
                                level == 0 ? bolt::PageKind::kLeaf : bolt::PageKind::kBranch,
                                static_cast<uint16_t>(count), static_cast<uint32_t>(pages - 1)};
  out_->replace(start, sizeof header, bolt::BytesOf(header));
  next_page_ += pages;

  node.elements.erase(node.elements.begin(), node.elements.begin() + static_cast<ptrdiff_t>(count));
  node.data.erase(0, data_bytes);
  if (node.data.capacity() > kNodeBytesKept) node.data.shrink_to_fit();
  return header.id;
}

uint64_t BoltWriter::EndTree() {
  size_t level = 0;
  for (; level + 1 < levels_.size(); ++level) Emit(level, levels_[level].elements.size());
  const uint64_t root = WriteNode(level, levels_[level].elements.size());
  levels_.resize(1);
  return root;
}

BoltWriter::Layout BoltWriter::Finish() {
  CHECK(levels_.front().elements.empty());
  for (const auto& [name, root] : buckets_) {
    AddTo(0, name, bolt::BytesOf(bolt::BucketHeader{root, 0}), bolt::LeafElement::kBucketFlag);
  }
  const uint64_t root = EndTree();
  return {root, next_page_};
}

}  // namespace bulkhead::applier
