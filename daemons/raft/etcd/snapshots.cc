#include "daemons/raft/etcd/snapshots.h"

#include <utility>

#include "daemons/raft/etcd/leader_calls.h"
#include "shared/api/parse.h"
#include "shared/ipc/messages.h"

namespace bulkhead::raft::etcd {
namespace {

constexpr size_t kChunkBytes = 1 << 20;
constexpr uint64_t kWindow = 4;
// etcd answers only once it has synced the whole database.
constexpr Duration kSilenceMax = std::chrono::minutes(2);
constexpr Duration kReportPause = std::chrono::milliseconds(100);
constexpr int kNoContent = 204;

}  // namespace

Upload::Upload(Client& client, RaftMessage header, const SnapshotBegin& begin)
    : client_(client), header_(std::move(header)), transfer_(begin.transfer) {
  header_.set_type(RaftMessage::SNAPSHOT);
  header_.set_term(Raw(begin.term));
}

void Upload::On(const SnapshotChunk& chunk) {
  if (chunk.transfer != transfer_ || has_failed_) return;
  ++received_;
  has_last_ = chunk.is_last;
  if (call_ != nullptr) {
    if (!chunk.data.empty()) call_->WriteChunk(chunk.data);
    if (has_last_) call_->WriteChunk({});
  } else if (!chunk.data.empty()) {
    // An applier of an earlier release would send our own format, which would kill etcd.
    if (chunk.data.starts_with(ipc::kEtcdSnapshotTag) &&
        ParseMessage(chunk.data.substr(ipc::kEtcdSnapshotTag.size()),
                     *header_.mutable_snapshot())) {
      call_ = client_.Open({.method = "POST",
                            .path = std::string(kSnapshotPath),
                            .is_chunked = true,
                            .silence_max = kSilenceMax});
    }
    has_failed_ = call_ == nullptr;
    if (!has_failed_) call_->WriteChunk(Frame(StreamKind::kMessages, header_));
  }
}

std::optional<SnapshotResponse> Upload::Poll(TimePoint now) {
  if (has_failed_ || (call_ != nullptr && call_->ended())) {
    const bool done = !has_failed_ && call_->status() == kNoContent;
    return SnapshotResponse{.transfer = transfer_, .done = done, .refused = !done};
  }
  if (call_ != nullptr && call_->unsent_bytes() > kChunkBytes) return std::nullopt;
  if (reported_ == received_ && (!has_last_ || now - reported_at_ < kReportPause))
    return std::nullopt;
  reported_ = received_;
  reported_at_ = now;
  return SnapshotResponse{.transfer = transfer_,
                          .staged = received_,
                          .store_format = ipc::kEtcdStoreFormat,
                          .window = kWindow};
}

void Download::OnBody(std::string_view bytes) {
  if (has_ended_) return;
  if (term_) {
    chunk_ += bytes;
  } else {
    frames_.Add(bytes);
    const auto first = frames_.Next();
    if (!first.ok()) return End(400);
    if (const std::optional<RaftMessage>& message = *first) Begin(*message);
  }
  if (chunk_.size() >= kChunkBytes) Pass(/*is_last=*/false);
}

void Download::Begin(const RaftMessage& message) {
  if (message.type() != RaftMessage::SNAPSHOT) return End(400);
  term_ = Term{message.term()};
  const auto& metadata = message.snapshot().metadata();
  deliver_(SnapshotBegin{*term_, transfer_, {Index{metadata.index()}, Term{metadata.term()}}});
  chunk_ = std::string(ipc::kEtcdSnapshotTag) + message.snapshot().SerializeAsString();
  Pass(/*is_last=*/false);
  chunk_ = frames_.rest();
}

void Download::OnBodyEnd() { term_ ? Pass(/*is_last=*/true) : End(400); }

void Download::Pass(bool is_last) {
  if (has_ended_) return;
  if (sent_ >= kWindow && !is_last) exchange_.PauseReading(true);
  deliver_(SnapshotChunk{term_.value_or(Term{}), transfer_, sent_++, is_last,
                         std::exchange(chunk_, {})});
}

void Download::On(const SnapshotResponse& response) {
  if (response.transfer != transfer_ || has_ended_) return;
  if (response.done || response.refused) return End(response.done ? kNoContent : 500);
  if (sent_ < response.staged + kWindow) exchange_.PauseReading(false);
}

void Download::End(int status) {
  if (!std::exchange(has_ended_, true)) exchange_.Respond(status, kTextType, "");
}

}  // namespace bulkhead::raft::etcd
