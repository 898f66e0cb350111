#include "shared/bolt/reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>

#include "shared/base/status.h"

namespace bulkhead::bolt {
namespace {

constexpr uint64_t kPageBytesMin = 512;
constexpr uint64_t kPageBytesMax = 1 << 20;
constexpr int kDepthMax = 40;
// The rows of a larger node are read one at a time.
constexpr uint64_t kWholeNodeBytesMax = 1 << 20;
constexpr uint64_t kRowBytesMax = 1 << 30;
constexpr uint64_t kBranchKeyBytesMax = 4 << 20;
// Of all buckets' names and inline rows.
constexpr uint64_t kRootBytesMax = 16 << 20;
// A freelist page with this count begins with the real one.
constexpr uint16_t kLongFreelist = 0xFFFF;

// Nothing if these bytes are not a sound meta page.
absl::StatusOr<std::optional<Meta>> ReadMeta(const disk::InputFile& file, uint64_t offset) {
  if (offset + sizeof(PageHeader) + sizeof(Meta) > file.size()) return std::nullopt;
  std::string bytes;
  RETURN_IF_ERROR(file.Read(offset + sizeof(PageHeader), sizeof(Meta), bytes));
  const auto meta = Load<Meta>(bytes);
  if (meta.magic != kMagic || meta.checksum != ChecksumOf(meta) ||
      !std::has_single_bit(meta.page_bytes) || meta.page_bytes < kPageBytesMin ||
      meta.page_bytes > kPageBytesMax || (offset != 0 && offset != meta.page_bytes)) {
    return std::nullopt;
  }
  return meta;
}

// A crash may have torn either meta page. Without the first, we must guess where the second is.
absl::StatusOr<Meta> ChooseMeta(const disk::InputFile& file) {
  const auto first = ReadMeta(file, 0);
  RETURN_IF_ERROR(first.status());
  std::optional<Meta> chosen = *first;
  for (uint64_t offset = kPageBytesMin; offset <= kPageBytesMax; offset *= 2) {
    if (*first && (*first)->page_bytes != offset) continue;
    const auto second = ReadMeta(file, offset);
    RETURN_IF_ERROR(second.status());
    if (!*second) continue;
    if (!chosen || (*second)->transaction > chosen->transaction) chosen = *second;
    break;
  }
  if (!chosen) {
    return absl::DataLossError(file.path() + " is not a bbolt database, or its start is damaged");
  }
  if (chosen->version != kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(
        file.path(), " has bbolt format ", chosen->version, ", and not ", kFormatVersion));
  }
  if (chosen->page_count > file.size() / chosen->page_bytes) {
    return absl::DataLossError(absl::StrCat(file.path(), " is truncated: it has ", file.size(),
                                            " bytes, and should have ", chosen->page_count,
                                            " pages of ", chosen->page_bytes));
  }
  return *chosen;
}

}  // namespace

// One pass over some trees. It enters no page twice, so its work is bounded by the file's size.
class Reader::Walk {
 public:
  explicit Walk(const Reader& reader) : reader_(reader), used_(reader.meta_.page_count) {}

  absl::Status Root(Visitor visit) {
    Begin(/*of_buckets=*/true);
    return Page(reader_.meta_.buckets.root, 0, visit);
  }

  absl::Status Bucket(const std::string& value, Visitor visit) {
    Begin(/*of_buckets=*/false);
    const uint64_t root = Load<BucketHeader>(value).root;
    if (root != 0) return Page(root, 0, visit);
    Node node{.id = reader_.meta_.buckets.root, .start = value.substr(sizeof(BucketHeader))};
    node.bytes = node.start.size();
    if (node.bytes < sizeof(PageHeader) || Load<PageHeader>(node.start).kind != PageKind::kLeaf) {
      return Damaged(node.id, "has a malformed bucket");
    }
    return Elements(node, 0, visit);
  }

  // Call it after every tree.
  absl::Status Freelist() {
    if (reader_.meta_.freelist == kNoFreelist) return absl::OkStatus();
    Node node;
    RETURN_IF_ERROR(ReadNode(reader_.meta_.freelist, node));
    const auto header = Load<PageHeader>(node.start);
    if (header.kind != PageKind::kFreelist) return Damaged(node.id, "is not a freelist");
    uint64_t offset = sizeof header;
    uint64_t count = header.count;
    if (count == kLongFreelist) {
      count = Load<uint64_t>(std::string_view(node.start).substr(offset));
      offset += sizeof count;
    }
    std::string buffer;
    for (; count > 0; --count, offset += sizeof(uint64_t)) {
      const auto id = Slice(node, offset, sizeof(uint64_t), buffer);
      RETURN_IF_ERROR(id.status());
      RETURN_IF_ERROR(Claim(Load<uint64_t>(*id)));
    }
    for (uint64_t id = kMetaPages; id < used_.size(); ++id) {
      if (!used_[id]) return Damaged(id, "is neither used nor free");
    }
    return absl::OkStatus();
  }

 private:
  struct Node {
    uint64_t id = 0;
    uint64_t bytes = 0;
    std::string start;  // As much of it as we hold.
  };

  void Begin(bool of_buckets) {
    of_buckets_ = of_buckets;
    last_key_.clear();
    floor_.clear();
  }

  absl::Status Damaged(uint64_t page, const char* what) const {
    return absl::DataLossError(
        absl::StrCat(reader_.file_.path(), " is damaged: page ", page, " ", what));
  }

  absl::Status Claim(uint64_t id) {
    if (id < kMetaPages || id >= used_.size()) return Damaged(id, "is named but does not exist");
    if (used_[id]) return Damaged(id, "has two uses");
    used_[id] = true;
    return absl::OkStatus();
  }

  absl::Status ReadNode(uint64_t id, Node& node) {
    const uint64_t page_bytes = reader_.meta_.page_bytes;
    RETURN_IF_ERROR(Claim(id));
    RETURN_IF_ERROR(reader_.file_.Read(id * page_bytes, page_bytes, node.start));
    const auto header = Load<PageHeader>(node.start);
    if (header.id != id) return Damaged(id, "has another page's number");
    for (uint64_t i = 1; i <= header.overflow; ++i) RETURN_IF_ERROR(Claim(id + i));
    node.id = id;
    node.bytes = (uint64_t{header.overflow} + 1) * page_bytes;
    if (header.overflow == 0 || node.bytes > kWholeNodeBytesMax) return absl::OkStatus();
    return reader_.file_.Read(id * page_bytes, node.bytes, node.start);
  }

  // The result points into the node or into `buffer`.
  absl::StatusOr<std::string_view> Slice(const Node& node, uint64_t offset, uint64_t size,
                                         std::string& buffer) const {
    if (offset + size > node.bytes) return Damaged(node.id, "points past its end");
    if (offset + size <= node.start.size())
      return std::string_view(node.start).substr(offset, size);
    RETURN_IF_ERROR(reader_.file_.Read(node.id * reader_.meta_.page_bytes + offset, size, buffer));
    return std::string_view(buffer);
  }

  absl::Status Page(uint64_t id, int depth, Visitor visit) {
    if (depth > kDepthMax) return Damaged(id, "is too deep in its tree");
    Node node;
    RETURN_IF_ERROR(ReadNode(id, node));
    return Elements(node, depth, visit);
  }

  absl::Status Elements(const Node& node, int depth, Visitor visit) {
    const auto header = Load<PageHeader>(node.start);
    const bool is_leaf = header.kind == PageKind::kLeaf;
    if (!is_leaf && (header.kind != PageKind::kBranch || header.count == 0)) {
      return Damaged(node.id, "is neither a branch nor a leaf");
    }
    std::string buffer;
    uint64_t data_end = sizeof header + header.count * kElementBytes;
    for (uint64_t i = 0; i < header.count; ++i) {
      const uint64_t place = sizeof header + i * kElementBytes;
      const auto bytes = Slice(node, place, kElementBytes, buffer);
      RETURN_IF_ERROR(bytes.status());
      const auto branch = Load<BranchElement>(*bytes);
      const LeafElement element =
          is_leaf ? Load<LeafElement>(*bytes) : LeafElement{0, branch.offset, branch.key_bytes, 0};
      const uint64_t start = place + element.offset;
      const uint64_t size = uint64_t{element.key_bytes} + element.value_bytes;
      if (element.key_bytes == 0 || start < data_end ||
          size > (is_leaf ? kRowBytesMax : kBranchKeyBytesMax)) {
        return Damaged(node.id, "has a malformed element");
      }
      data_end = start + size;
      const auto row = Slice(node, start, size, buffer);
      RETURN_IF_ERROR(row.status());
      const std::string_view key = row->substr(0, element.key_bytes);
      // Every key so far must be below this one, and every later key at or above it.
      if (key <= last_key_ || key < floor_) return Damaged(node.id, "has a key out of order");
      if (!is_leaf) {
        floor_ = key;
        RETURN_IF_ERROR(Page(branch.child, depth + 1, visit));
      } else if (element.flags != (of_buckets_ ? LeafElement::kBucketFlag : 0)) {
        return Damaged(node.id, "has a row of the wrong kind");
      } else {
        last_key_ = key;
        RETURN_IF_ERROR(visit(key, row->substr(key.size())));
      }
    }
    return absl::OkStatus();
  }

  const Reader& reader_;
  std::vector<bool> used_;
  bool of_buckets_ = false;
  std::string last_key_;
  std::string floor_;
};

absl::StatusOr<Reader> Reader::Open(const std::string& path) {
  auto file = disk::InputFile::Open(path);
  RETURN_IF_ERROR(file.status());
  const auto meta = ChooseMeta(*file);
  RETURN_IF_ERROR(meta.status());
  Reader reader(*std::move(file), *meta);
  uint64_t bytes = 0;
  RETURN_IF_ERROR(Walk(reader).Root([&](std::string_view name, std::string_view value) {
    bytes += name.size() + value.size();
    if (value.size() < sizeof(BucketHeader) || bytes > kRootBytesMax) {
      return absl::DataLossError(path + " is damaged: its list of buckets is malformed");
    }
    reader.buckets_.emplace(name, value);
    return absl::OkStatus();
  }));
  return reader;
}

absl::Status Reader::ForEach(std::string_view bucket, Visitor visit) const {
  const auto found = buckets_.find(bucket);
  return found == buckets_.end() ? absl::OkStatus() : Walk(*this).Bucket(found->second, visit);
}

absl::StatusOr<std::optional<std::string>> Reader::Find(std::string_view bucket,
                                                        std::string_view key) const {
  std::optional<std::string> found;
  RETURN_IF_ERROR(ForEach(bucket, [&](std::string_view its_key, std::string_view value) {
    if (its_key == key) found = value;
    return absl::OkStatus();
  }));
  return found;
}

absl::Status Reader::Check(RowVisitor visit) const {
  Walk walk(*this);
  RETURN_IF_ERROR(walk.Root([](std::string_view, std::string_view) { return absl::OkStatus(); }));
  for (const auto& bucket : buckets_) {
    RETURN_IF_ERROR(visit(bucket.first, {}, {}));
    RETURN_IF_ERROR(walk.Bucket(bucket.second, [&](std::string_view key, std::string_view value) {
      return visit(bucket.first, key, value);
    }));
  }
  return walk.Freelist();
}

}  // namespace bulkhead::bolt
