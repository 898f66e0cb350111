#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

#include "proto/etcd/raft_files.pb.h"
#include "shared/net/byte_queue.h"

// How etcd's streams are divided into messages. Sizes have eight bytes, and are big-endian.
namespace bulkhead::raft::etcd {

using etcdfilepb::RaftMessage;

// Each member reads two streams from each other. The second carries only appends.
enum class StreamKind : uint8_t { kMessages, kAppends };

std::string EncodeNumber(uint64_t number);
// 0 unless there are eight bytes.
uint64_t DecodeNumber(std::string_view bytes);

std::string Frame(StreamKind kind, const RaftMessage& message);
// What keeps a quiet stream open.
std::string IdleFrame(StreamKind kind);

// A snapshot begins as a stream of kMessages does.
class FrameReader {
 public:
  explicit FrameReader(StreamKind kind = StreamKind::kMessages) : kind_(kind) {}

  void Add(std::string_view bytes) { bytes_.Append(bytes); }
  // Nothing until a whole frame has arrived. After an error the stream is useless.
  absl::StatusOr<std::optional<RaftMessage>> Next();
  // What follows the last frame taken.
  std::string_view rest() const { return bytes_.view(); }

 private:
  absl::StatusOr<std::optional<RaftMessage>> TakeWhole(std::string_view rest);
  absl::StatusOr<std::optional<RaftMessage>> TakeContinuation(std::string_view rest);

  const StreamKind kind_;
  net::ByteQueue bytes_;
  RaftMessage next_append_;  // Where the last one ended.
};

}  // namespace bulkhead::raft::etcd
