#include "daemons/applier/transfer/snapshots.h"

#include <algorithm>
#include <deque>
#include <optional>

#include "daemons/applier/store/converter.h"
#include "daemons/applier/store/format1.h"
#include "daemons/applier/transfer/etcd_snapshot.h"
#include "daemons/applier/transfer/snapshot_chunk.h"
#include "shared/api/parse.h"
#include "shared/base/log.h"

namespace bulkhead::applier {
namespace {

constexpr size_t kTransfersMax = 32;
// Raft paces chunks by our answers. If more than this wait even so, the transfer fails.
constexpr size_t kWaitingChunksMax = 64;

}  // namespace

struct SnapshotSender::Transfer {
  // Lets go of the view with the last chunk.
  void ReadChunk() {
    format == ipc::kEtcdStoreFormat ? etcd_writer->Next(*view, chunk)
                                    : writer.Next(*view, format, chunk);
    if (finished()) view.reset();
  }
  bool finished() const { return writer.finished() || etcd_writer->finished(); }

  std::shared_ptr<const View> view;
  ChunkWriter writer;
  std::unique_ptr<EtcdChunkWriter> etcd_writer;
  std::string chunk;
  uint32_t format = 0;  // Set by the first pull.
  size_t pulls = 0;
  bool running = false;
};

void SnapshotSender::Open(uint64_t id, std::string_view membership) {
  const Progress& progress = store_.progress();
  if (transfers_.size() < kTransfersMax) {
    transfers_[id] =
        std::make_shared<Transfer>(Transfer{store_.Pin(), ChunkWriter(progress.applied_index),
                                            std::make_unique<EtcdChunkWriter>(progress)});
  }
  raft_.Send(ipc::SnapshotOpened{id, progress.applied_index, progress.applied_term}, {membership});
}

void SnapshotSender::Pull(const ipc::SnapshotPull& pull) {
  const uint64_t id = pull.transfer;
  // A copy of a store that is known to be wrong could outvote the right one.
  if (store_.progress().digest.diverged_at != 0) transfers_.erase(id);
  const auto found = transfers_.find(id);
  if (found == transfers_.end()) {
    raft_.Send(ipc::SnapshotChunk{.transfer = id, .last = 0, .failed = 1});
    return;
  }
  if (uint32_t& format = found->second->format; format == 0) {
    format = pull.store_format == ipc::kEtcdStoreFormat
                 ? ipc::kEtcdStoreFormat
                 : std::clamp<uint64_t>(pull.store_format, format1::kVersion, kFormatVersion);
  }
  ++found->second->pulls;
  SendNextChunk(id, found->second);
}

void SnapshotSender::SendNextChunk(uint64_t id, const std::shared_ptr<Transfer>& transfer) {
  if (transfer->running || transfer->pulls == 0 || transfer->finished()) return;
  transfer->running = true;
  --transfer->pulls;
  host_.Run(
      Lane::kSnapshot, [transfer] { transfer->ReadChunk(); },
      [this, id, transfer] {
        const auto found = transfers_.find(id);
        if (found == transfers_.end() || found->second != transfer) return;
        transfer->running = false;
        raft_.Send(ipc::SnapshotChunk{id, transfer->finished(), 0}, {transfer->chunk});
        SendNextChunk(id, transfer);
      });
}

struct SnapshotReceiver::Install {
  struct Chunk {
    std::string bytes;
    bool last = false;
  };

  absl::Status Stage(const StoreDirectory& directory) {
    if (database == nullptr) {
      auto created = directory.Stage(staged.generation);
      RETURN_IF_ERROR(created.status());
      database = *std::move(created);
      batch.emplace(*database);
    }
    if (chunks == 0 && current.bytes.starts_with(ipc::kEtcdSnapshotTag))
      from_etcd.emplace(directory.path(), etcd_mode);
    if (from_etcd) return StageFromEtcd(*from_etcd);
    const absl::StatusOr<uint32_t> format =
        ReadChunk(current.bytes, staged.index, chunks, current.last, *batch);
    RETURN_IF_ERROR(format.status());
    RETURN_IF_ERROR(database->Write(*batch));
    batch->Clear();
    if (!current.last) return absl::OkStatus();
    batch.reset();
    if (*format == format1::kVersion) return Convert(directory);
    RETURN_IF_ERROR(database->Flush());
    database.reset();
    return absl::OkStatus();
  }

  absl::Status StageFromEtcd(EtcdChunkReader& reader) {
    RETURN_IF_ERROR(reader.Add(current.bytes));
    if (!current.last) return absl::OkStatus();
    batch.reset();
    RETURN_IF_ERROR(reader.ImportInto(*database));
    return std::exchange(database, nullptr)->Flush();
  }

  absl::Status Convert(const StoreDirectory& directory) {
    std::shared_ptr<Database> received = std::exchange(database, nullptr);
    const uint64_t received_generation = std::exchange(staged.generation, spare_generation);
    const auto converted = directory.Stage(staged.generation);
    absl::Status result = converted.status();
    if (result.ok()) result = ConvertFromFormat1(*received, **converted, [](int /*percent*/) {});
    received.reset();
    directory.Discard(received_generation);
    return result;
  }

  Staged staged;
  logpb::EtcdMode etcd_mode;
  std::deque<Chunk> waiting;
  // The buffer of a staged chunk, for the next to arrive: fresh pages cost more than the copy.
  std::string spare;
  bool running = false;
  bool overflowed = false;

  // While `running`, these belong to the background.
  uint64_t spare_generation = 0;  // For the result of converting.
  Chunk current;
  uint64_t chunks = 0;
  std::shared_ptr<Database> database;
  std::optional<Batch> batch;  // Kept for its memory.
  std::optional<EtcdChunkReader> from_etcd;
  absl::Status status;
};

void SnapshotReceiver::Begin(const ipc::InstallBegin& begin, std::string_view etcd_mode) {
  AbortAny();
  install_ = std::make_shared<Install>();
  if (!ParseMessage(etcd_mode, install_->etcd_mode)) install_->etcd_mode.Clear();
  install_->staged = {begin.transfer, begin.index, directory_.NextGeneration()};
  install_->spare_generation = directory_.NextGeneration();
}

void SnapshotReceiver::OnChunk(const ipc::InstallChunk& chunk, std::string_view bytes) {
  if (install_ == nullptr || install_->staged.transfer != chunk.transfer) {
    raft_.Send(ipc::InstallProgress{.transfer = chunk.transfer, .chunks = 0, .failed = 1});
  } else if (install_->waiting.size() == kWaitingChunksMax) {
    install_->overflowed = true;
  } else {
    install_->waiting.push_back({std::exchange(install_->spare, {}), chunk.last != 0});
    install_->waiting.back().bytes = bytes;
    StageNextChunk();
  }
}

void SnapshotReceiver::Abort(uint64_t transfer) {
  if (install_ != nullptr && install_->staged.transfer == transfer) AbortAny();
}

void SnapshotReceiver::AbortAny() {
  const std::shared_ptr<Install> install = std::exchange(install_, nullptr);
  if (install != nullptr && !install->running) Discard(install);
}

void SnapshotReceiver::StageNextChunk() {
  if (install_->running || install_->waiting.empty()) return;
  install_->running = true;
  install_->current = std::move(install_->waiting.front());
  install_->waiting.pop_front();
  const bool last = install_->current.last;
  host_.Run(
      Lane::kSnapshot,
      [install = install_, &directory = directory_] {
        install->status = install->Stage(directory);
      },
      [this, install = install_, last] { OnChunkStaged(install, last); });
}

void SnapshotReceiver::OnChunkStaged(const std::shared_ptr<Install>& install, bool last) {
  install->running = false;
  if (install->overflowed) install->status = absl::ResourceExhaustedError("chunks came too fast");
  if (install != install_) {
    install->status = absl::OkStatus();  // It was aborted, so Raft expects no report.
    Discard(install);
  } else if (!install->status.ok()) {
    AbortAny();
  } else if (last) {
    install_ = nullptr;
    on_staged_(install->staged);
  } else {
    raft_.Send(ipc::InstallProgress{install->staged.transfer, ++install->chunks, 0});
    install->spare = std::move(install->current.bytes);
    StageNextChunk();
  }
}

void SnapshotReceiver::Discard(const std::shared_ptr<Install>& install) {
  host_.Run(
      Lane::kSnapshot,
      [install, &directory = directory_] {
        install->batch.reset();
        install->database.reset();
        directory.Discard(install->staged.generation);
      },
      [this, install] {
        if (install->status.ok()) return;
        log::Warn("failed to receive a snapshot", {{"error", install->status}});
        raft_.Send(ipc::InstallProgress{install->staged.transfer, install->chunks, 1});
      });
}

}  // namespace bulkhead::applier
