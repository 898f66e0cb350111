#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <string>
#include <thread>

#include "shared/archive/files.h"
#include "shared/loop/event_loop.h"

namespace bulkhead::ctl {

// The archiver's metrics. A thread of their own serves them, so they show a stalled disk too.
class ArchiveMeter {
 public:
  ArchiveMeter();
  ArchiveMeter(const ArchiveMeter&) = delete;
  ArchiveMeter& operator=(const ArchiveMeter&) = delete;
  ~ArchiveMeter();

  absl::Status Serve(const std::string& url);

  // The archive can restore what the cluster had at this mark.
  void OnRestorable(const archive::Mark& mark);
  static void OnBase(const archive::Mark& mark);
  static void OnGap();

 private:
  std::atomic<int64_t> restorable_micros_;  // The start, until there is a base.
  EventLoop loop_;
  std::thread thread_;
};

}  // namespace bulkhead::ctl
