#include "tests/sim/model_applier.h"

namespace bulkhead::sim {
namespace {

constexpr size_t kChunkBytes = 20;

}  // namespace

void ModelApplier::OnAttach(const ipc::Peer& /*peer*/, ipc::Port& port) {
  raft_ = &port;
  ReportStore(0);
}

void ModelApplier::OnDetach(const ipc::Peer& /*peer*/) {
  raft_ = nullptr;
  role_ = {};
  views_.clear();
  staged_.reset();
}

void ModelApplier::ReportStore(uint64_t transfer) {
  files_.flushed = store_;
  raft_->Send(ipc::StoreState{store_.index, store_.term, transfer}, {store_.membership});
}

void ModelApplier::Propose(uint64_t request) {
  if (raft_ == nullptr) return;
  raft_->Send(ipc::Propose{request, role_.term}, {checker_.NewProposal(request, role_.term, 0)});
}

void ModelApplier::OnMessage(const ipc::Peer& /*peer*/, const ipc::Message& message) {
  if (message.type == ipc::Type::kRole) role_ = message.As<ipc::Role>();
  checker_.Expect(role_.member_id != 0, "Role comes before anything else");
  switch (message.type) {
    case ipc::Type::kEntry:
      return OnEntry(message.As<ipc::Entry>(), message.payload);
    case ipc::Type::kRoutedQuery:
      return OnQuery(message.As<ipc::RoutedQuery>());
    case ipc::Type::kSnapshotOpen: {
      const uint64_t id = message.As<ipc::SnapshotOpen>().transfer;
      views_[id] = {id, store_};
      return raft_->Send(ipc::SnapshotOpened{id, store_.index, store_.term}, {store_.membership});
    }
    case ipc::Type::kSnapshotPull:
      return OnPull(message.As<ipc::SnapshotPull>().transfer);
    case ipc::Type::kSnapshotClose:
      return checker_.Expect(views_.erase(message.As<ipc::SnapshotClose>().transfer) == 1,
                             "only an open view is closed");
    case ipc::Type::kInstallBegin: {
      const auto begin = message.As<ipc::InstallBegin>();
      staged_ = {begin.transfer, {begin.index, begin.term}};
      return;
    }
    case ipc::Type::kInstallChunk:
      return OnChunk(message.As<ipc::InstallChunk>(), message.payload);
    case ipc::Type::kInstallAbort:
      return staged_.reset();
    default:
      return;
  }
}

void ModelApplier::OnEntry(const ipc::Entry& header, std::string_view payload) {
  if (header.index <= store_.index) return;
  checker_.Expect(header.index == store_.index + 1, "the applier is fed without a gap",
                  header.index);
  checker_.OnApplied(header.index, {header.term, header.kind, std::string(payload)}, role_.term);
  store_.index = header.index;
  store_.term = header.term;
  if (header.kind == ipc::EntryKind::kMembership) {
    store_.membership = raft::Roster::ParseChange(payload)->membership().SerializeAsString();
  }
  if (store_.index >= files_.flushed.index + flush_every_) files_.flushed = store_;
  raft_->SendQuietly(ipc::ApplyProgress{store_.index, files_.flushed.index});
}

void ModelApplier::OnQuery(const ipc::RoutedQuery& query) {
  if (query.caller != 0 && (role_.leader != role_.member_id || role_.term != query.term)) return;
  checker_.OnReadServed(query.request, store_.index);
  if (query.caller != 0) {
    raft_->Send(ipc::RoutedResult{query.session, query.request, query.caller, 0}, {"answer"});
  }
}

void ModelApplier::OnPull(uint64_t id) {
  Transfer& view = views_.at(id);
  const std::string_view bytes = view.contents.membership;
  const size_t offset = kChunkBytes * view.chunks++;
  if (offset >= bytes.size()) return;
  raft_->Send(ipc::SnapshotChunk{.transfer = id, .last = offset + kChunkBytes >= bytes.size()},
              {bytes.substr(offset, kChunkBytes)});
}

void ModelApplier::OnChunk(const ipc::InstallChunk& chunk, std::string_view payload) {
  if (!staged_ || staged_->id != chunk.transfer) {
    return checker_.Expect(false, "a chunk belongs to the snapshot that was begun");
  }
  staged_->contents.membership.append(payload);
  if (chunk.last == 0)
    return raft_->Send(ipc::InstallProgress{chunk.transfer, ++staged_->chunks, 0});
  checker_.Expect(raft::Roster::Parse(staged_->contents.membership).has_value(),
                  "a snapshot arrives whole");
  if (staged_->contents.index > store_.index) store_ = staged_->contents;
  staged_.reset();
  ++files_.snapshots_installed;
  ReportStore(chunk.transfer);
}

}  // namespace bulkhead::sim
