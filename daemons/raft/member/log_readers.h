#pragma once

#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "daemons/raft/member/context.h"
#include "daemons/raft/member/wal_link.h"

namespace bulkhead::raft {

// A response ends with the run of entries that passes this.
inline constexpr size_t kLogReadBytesMax = 1 << 20;
inline constexpr size_t kLogReadersMax = 16;
// A member keeps the entries that a reader still needs, within both of these. So an archiver can be
// restarted, and one that has gone cannot fill the disk.
inline constexpr uint64_t kKeptForReadersBytesMax = 512 << 20;
inline constexpr Duration kKeptForReadersTime = std::chrono::minutes(15);

// Gives committed entries to clients that follow the log, such as `bulkheadctl archive`.
class LogReaders {
 public:
  LogReaders(const Context& context, peerpb::Identity& identity, WalLink& wal);

  // `request` is an operationspb.ReadLogRequest.
  void Read(const Requester& requester, std::string_view request);
  // Answers the reads whose entries are in memory. Call it before the WAL writer is sent anything.
  void Send();

  // Readers will need the entries after this one. Call it now and then, as it also ends holds.
  Index NeededAfter();

 private:
  struct Pending {
    Requester requester;
    Index after{};
    Index last{};
    TimePoint expires;
  };
  struct Hold {
    Index after{};
    TimePoint expires;
  };

  // Returns false if it must wait for the disk.
  bool Answer(const Pending& read);
  void SaveReaders();

  const Context& context_;
  Log& log_;
  peerpb::Identity& identity_;
  WalLink& wal_;
  std::deque<Pending> pending_;
  std::map<uint64_t, Hold> holds_;  // By reader.
};

}  // namespace bulkhead::raft
