#include "daemons/raft/etcd/frames.h"

#include <boost/endian/conversion.hpp>
#include <vector>

#include "daemons/raft/protocol/wire_format.h"
#include "shared/api/parse.h"

namespace bulkhead::raft::etcd {
namespace {

constexpr size_t kNumberBytes = sizeof(uint64_t);
// The first byte of a frame of kAppends.
constexpr char kIdle = 0;
constexpr char kContinuation = 1;  // Only entries and a commit index. We never write one.
constexpr char kWholeMessage = 2;

absl::Status Malformed() {
  return absl::DataLossError("a message from etcd is malformed, or too large");
}

// These return false if more must arrive first.
bool TakeNumber(std::string_view& rest, uint64_t& number) {
  if (rest.size() < kNumberBytes) return false;
  number = DecodeNumber(rest.substr(0, kNumberBytes));
  rest.remove_prefix(kNumberBytes);
  return true;
}

bool TakeSized(std::string_view& rest, std::string_view& bytes) {
  uint64_t size = 0;
  if (!TakeNumber(rest, size) || rest.size() < size) return false;
  bytes = rest.substr(0, size);
  rest.remove_prefix(size);
  return true;
}

}  // namespace

std::string EncodeNumber(uint64_t number) {
  std::string bytes(kNumberBytes, 0);
  boost::endian::store_big_u64(reinterpret_cast<unsigned char*>(bytes.data()), number);
  return bytes;
}

uint64_t DecodeNumber(std::string_view bytes) {
  if (bytes.size() != kNumberBytes) return 0;
  return boost::endian::load_big_u64(reinterpret_cast<const unsigned char*>(bytes.data()));
}

std::string Frame(StreamKind kind, const RaftMessage& message) {
  const std::string bytes = message.SerializeAsString();
  return std::string(kind == StreamKind::kAppends ? 1 : 0, kWholeMessage) +
         EncodeNumber(bytes.size()) + bytes;
}

std::string IdleFrame(StreamKind kind) {
  if (kind == StreamKind::kAppends) return {kIdle};
  RaftMessage heartbeat;  // From nobody, to nobody.
  heartbeat.set_type(RaftMessage::HEARTBEAT);
  return Frame(kind, heartbeat);
}

absl::StatusOr<std::optional<RaftMessage>> FrameReader::Next() {
  if (bytes_.size() > kPeerBatchBytesMax) return Malformed();
  if (kind_ == StreamKind::kMessages) return TakeWhole(rest());
  while (rest().starts_with(kIdle)) bytes_.Consume(1);
  if (rest().starts_with(kWholeMessage)) return TakeWhole(rest().substr(1));
  if (rest().starts_with(kContinuation)) return TakeContinuation(rest().substr(1));
  if (bytes_.empty()) return std::nullopt;
  return Malformed();
}

absl::StatusOr<std::optional<RaftMessage>> FrameReader::TakeWhole(std::string_view rest) {
  std::string_view bytes;
  if (!TakeSized(rest, bytes)) return std::nullopt;
  RaftMessage message;
  if (!ParseMessage(bytes, message)) return Malformed();
  bytes_.Consume(bytes_.size() - rest.size());
  next_append_.set_type(RaftMessage::APPEND);
  next_append_.set_from(message.from());
  next_append_.set_to(message.to());
  next_append_.set_term(message.term());
  next_append_.set_log_term(message.term());
  next_append_.set_index(message.index() + message.entries_size());
  return message;
}

absl::StatusOr<std::optional<RaftMessage>> FrameReader::TakeContinuation(std::string_view rest) {
  uint64_t count = 0;
  uint64_t commit = 0;
  std::vector<std::string_view> entries;
  if (!TakeNumber(rest, count)) return std::nullopt;
  while (entries.size() < count) {
    if (!TakeSized(rest, entries.emplace_back())) return std::nullopt;
  }
  if (!TakeNumber(rest, commit)) return std::nullopt;
  RaftMessage message = next_append_;
  message.set_commit(commit);
  for (const std::string_view entry : entries) {
    if (!ParseMessage(entry, *message.add_entries())) return Malformed();
  }
  bytes_.Consume(bytes_.size() - rest.size());
  next_append_.set_index(message.index() + count);
  return message;
}

}  // namespace bulkhead::raft::etcd
