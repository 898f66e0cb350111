#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <optional>
#include <string>
#include <vector>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "shared/base/time.h"
#include "tools/ctl/client/scrape.h"

// doctor's judgement of what it saw. Nothing here reads a clock or a socket.
namespace bulkhead::ctl {

struct Probe {
  std::string name;  // The member's, or else the endpoint.
  std::string endpoint;
  absl::StatusOr<etcdserverpb::StatusResponse> status{};
  Scrape earlier{};  // As the window began.
  Scrape scrape{};   // As it ended. Its histograms cover only the window.
};

struct Examination {
  absl::StatusOr<etcdserverpb::MemberListResponse> members;
  // Each member has at most one probe that answered. The leader's status was read before the
  // others'.
  std::vector<Probe> probes;
  std::optional<absl::Time> own_certificate_expiry;
  absl::Time now;
};

struct Thresholds {
  Duration window = std::chrono::seconds(3);
  Duration stall = std::chrono::seconds(1);
  uint64_t free_disk_bytes = 2'000'000'000;
  uint64_t lag_entries = 1000;
  uint64_t quota_percent = 80;
  Duration sync = std::chrono::milliseconds(10);
  Duration round_trip = std::chrono::milliseconds(50);
  Duration certificate_life = std::chrono::hours(30 * 24);
};

enum class Severity : uint8_t { kOk, kUnknown, kWarning, kCritical };

struct Finding {
  std::string check;
  Severity severity;
  std::string text;
  std::string advice;
};

// At least one finding for each check.
std::vector<Finding> Diagnose(const Examination& examination, const Thresholds& thresholds);

}  // namespace bulkhead::ctl
