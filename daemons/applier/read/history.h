#pragma once

#include <cstdint>
#include <memory>

#include "daemons/applier/read/read_job.h"

namespace ipcpb {
class History;
}

namespace bulkhead::applier {

// A state of the store, which has the history of [compact_revision, revision].
struct HistorySource {
  std::shared_ptr<const View> view;  // Null for the view that the job's steps are given.
  int64_t revision = 0;
  int64_t compact_revision = 0;
};

// Reads one page of past events: an ipc::HistoryPage and what follows it.
std::unique_ptr<ReadJob> NewHistoryJob(const ipcpb::History& request, HistorySource source);

}  // namespace bulkhead::applier
