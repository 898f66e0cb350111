#pragma once

#include <memory>
#include <string>

#include "shared/config/config.h"

namespace bulkhead::frontend {

// Writes one front end's audit lines from a thread of its own, so that no disk can delay a call.
// Lines that find no room, or cannot be written, are counted, and a later line says how many.
class AuditFile {
 public:
  static constexpr size_t kQueueBytesMax = 16 << 20;

  // `session` tells this front end from the others that write the same file.
  explicit AuditFile(uint64_t session) : session_(session) {}
  AuditFile(const AuditFile&) = delete;
  AuditFile& operator=(const AuditFile&) = delete;
  // Waits up to a second for the queued lines to be written.
  ~AuditFile();

  // Opens, changes or closes the file, as the settings now say.
  void Configure(const Config& config);
  // Whole lines.
  void Write(std::string lines);

 private:
  class Writer;

  const uint64_t session_;
  uint64_t opened_ = 0;
  std::shared_ptr<Writer> writer_;  // Shared with its thread, which outlives us if the disk hangs.
};

}  // namespace bulkhead::frontend
