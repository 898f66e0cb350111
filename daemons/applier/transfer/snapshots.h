#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "daemons/applier/link/raft_link.h"
#include "daemons/applier/store/host.h"
#include "daemons/applier/store/store.h"
#include "daemons/applier/store/store_directory.h"

namespace bulkhead::applier {

// Reads out views of the store for Raft to send, a chunk for each pull.
class SnapshotSender {
 public:
  SnapshotSender(Host& host, Store& store, const RaftLink& raft)
      : host_(host), store_(store), raft_(raft) {}

  // `membership` is the store's, encoded.
  void Open(uint64_t id, std::string_view membership);
  // Sends Raft the next chunk, or a failure if the transfer is not open. That includes a transfer
  // which Open refused because too many were under way.
  void Pull(const ipc::SnapshotPull& pull);
  void Close(uint64_t id) { transfers_.erase(id); }
  void CloseAll() { transfers_.clear(); }

 private:
  struct Transfer;

  void SendNextChunk(uint64_t id, const std::shared_ptr<Transfer>& transfer);

  Host& host_;
  Store& store_;
  const RaftLink& raft_;
  std::map<uint64_t, std::shared_ptr<Transfer>> transfers_;
};

// Builds a new store beside the current store from an incoming snapshot, one snapshot at a time. No
// fault in the snapshot, or in staging it, harms the current store.
class SnapshotReceiver {
 public:
  struct Staged {
    uint64_t transfer = 0;
    uint64_t index = 0;
    uint64_t generation = 0;
  };

  // `on_staged` gets each snapshot that is whole and durable, and must call
  // StoreDirectory::Activate or Discard for it.
  SnapshotReceiver(Host& host, StoreDirectory& directory, const RaftLink& raft,
                   std::function<void(const Staged&)> on_staged)
      : host_(host), directory_(directory), raft_(raft), on_staged_(std::move(on_staged)) {}

  // `etcd_mode` is an encoded logpb.EtcdMode, for a snapshot that turns out to be etcd's.
  void Begin(const ipc::InstallBegin& begin, std::string_view etcd_mode);
  void OnChunk(const ipc::InstallChunk& chunk, std::string_view bytes);
  void Abort(uint64_t transfer);
  void AbortAny();

 private:
  struct Install;

  void StageNextChunk();
  void OnChunkStaged(const std::shared_ptr<Install>& install, bool last);
  // Removes the staged files and then, if the install has failed, tells Raft.
  void Discard(const std::shared_ptr<Install>& install);

  Host& host_;
  StoreDirectory& directory_;
  const RaftLink& raft_;
  std::function<void(const Staged&)> on_staged_;
  std::shared_ptr<Install> install_;
};

}  // namespace bulkhead::applier
