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

// An encoded response, less its header. Ranges are left as gaps, to be read once the entry or query
// is over, so that they can be large.
class Response {
 public:
  // Where something is missing from the bytes: a scan's records, or the length of a message that
  // contains some.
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
  // What is added until Close is given the same number forms a message in `field`.
  size_t Open(uint32_t field);
  void Close(size_t opened);
  // Adds the scan's records in `field` and, `with_count`, a RangeResponse's `more` and `count`.
  void AddScan(std::unique_ptr<RangeScan> scan, uint32_t field, bool with_count);

  bool has_gaps() const { return !gaps_.empty(); }
  // Moves the response into a job that fills its gaps. `took_effect` is for a write's.
  std::unique_ptr<ReadJob> TakeJob(const Header& header, bool took_effect);

 private:
  std::string bytes_;
  std::vector<Gap> gaps_;
};

// Answers a RangeStream, in messages that grow and shrink towards `message_bytes` as etcd's do.
std::unique_ptr<ReadJob> NewRangeStreamJob(std::unique_ptr<RangeScan> scan, const Header& header,
                                           size_t message_bytes, bool single_message);

}  // namespace bulkhead::applier
