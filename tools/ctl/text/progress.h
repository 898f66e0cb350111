#pragma once

#include <cstdint>
#include <string>

#include "shared/base/time.h"
#include "shared/offline/run.h"

namespace bulkhead::ctl {

// In SI units, as etcd's tools print sizes: "25 kB", "2.1 GB".
std::string HumanBytes(uint64_t bytes);

// Shows a long job's progress on standard error: in place on a terminal, and otherwise as a line
// every few seconds and at the end of each stage.
class ProgressMeter {
 public:
  // It shows nothing during the first `silence`.
  explicit ProgressMeter(Duration silence = {});
  ProgressMeter(const ProgressMeter&) = delete;
  ProgressMeter& operator=(const ProgressMeter&) = delete;
  ~ProgressMeter() { EndLine(); }

  // Cheap enough to call for every row.
  void Show(const char* stage, uint64_t done, uint64_t total);
  // Shows an offline command's progress and warnings. The meter must outlive it.
  offline::Listener Listener();

 private:
  void EndLine();

  const bool on_terminal_;
  const TimePoint first_;
  TimePoint next_;
  bool in_line_ = false;
};

}  // namespace bulkhead::ctl
