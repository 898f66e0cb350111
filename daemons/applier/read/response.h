#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "daemons/applier/read/range_scan.h"
#include "daemons/applier/read/read_job.h"

namespace bulkhead::applier {

// An etcdserverpb.ResponseHeader, which is field 1 of every response that has one.
struct Header {
  void AppendTo(std::string& out) const;

  uint64_t cluster_id = 0;
  uint64_t member_id = 0;
  int64_t revision = 0;
  uint64_t term = 0;
};

// An encoded response, without its header. A range's records are not copied in. They are left as a
// "gap", which a ReadJob fills after the entry or query is over, so a large range neither blocks
// the applier nor has to fit in memory.
class Response {
 public:
  // A place where bytes are missing: either a scan's records or, if `scan` is null, the length of a
  // nested message that contains a scan.
  struct Gap {
    size_t offset = 0;
    std::unique_ptr<RangeScan> scan;
    uint32_t field = 0;  // Of the scan's records.
    bool with_count = false;
    size_t end_offset = 0;  // Of the message.
    size_t end_gap = 0;
  };

  void Clear();

  // For appending whole fields.
  std::string& bytes() { return bytes_; }
  // Begins a nested message in `field`. Pass the result to Close to end it.
  size_t Open(uint32_t field);
  void Close(size_t opened);
  // Adds the scan's records in `field` and, `with_count`, a RangeResponse's `more` and `count`.
  void AddScan(std::unique_ptr<RangeScan> scan, uint32_t field, bool with_count);

  bool has_gaps() const { return !gaps_.empty(); }
  // Moves the response into a job that fills its gaps. Set `took_effect` for the result of a write,
  // so that an error in reading it tells the client that the write was applied.
  std::unique_ptr<ReadJob> TakeJob(const Header& header, bool took_effect);

 private:
  std::string bytes_;
  std::vector<Gap> gaps_;
};

// Answers a RangeStream, in messages that grow and shrink towards `message_bytes` as etcd's do.
std::unique_ptr<ReadJob> NewRangeStreamJob(std::unique_ptr<RangeScan> scan, const Header& header,
                                           size_t message_bytes, bool single_message);

}  // namespace bulkhead::applier
