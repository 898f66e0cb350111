#include "tests/e2e/harness/short_log.h"

#include "daemons/wal/posix_directory.h"
#include "daemons/wal/recovery.h"

namespace bulkhead::e2e {

Words ShortLog() { return {"--snapshot-count=20", "--snapshot-catchup-entries=5"}; }

uint64_t LogMark(const Member& member) {
  const auto directory = wal::OpenPosixDirectory(member.WalDir(), wal::Durability::kSynced);
  const auto log = wal::Recover(*directory.value());
  return log.ok() ? log->contents.mark_index() : 0;
}

int64_t LeaveBehind(Cluster& cluster, Client& client, const Member& absent) {
  // Without a write of our own first, the status could be behind what the absent member holds.
  int64_t revision = 0;
  WaitFor("a write", [&] { return (revision = client.Set("filler", "v").value_or(0)) != 0; });
  const uint64_t missed = client.Status().value().raftindex() + 1;
  for (const Member& member : cluster.members()) {
    if (&member == &absent) continue;
    WaitFor(member.name() + " to cut its log", [&] {
      for (int i = 0; i < 10; ++i) revision = client.Set("filler", "v").value_or(revision);
      return LogMark(member) > missed;
    });
  }
  return revision;
}

}  // namespace bulkhead::e2e
