#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "proto/etcd/cluster.pb.h"
#include "proto/etcd/maintenance.pb.h"
#include "tools/ctl/client/client.h"

namespace bulkhead::ctl {

// What each member of a cluster runs.
struct Roster {
  enum class Program : uint8_t { kUnknown, kEtcd, kBulkhead };

  struct Seat {
    etcdserverpb::Member member;
    Program program = Program::kUnknown;
    etcdserverpb::StatusResponse status{};
    std::string problem{};  // Why the program is not known.
  };

  static absl::StatusOr<Roster> Take(const Target& target);

  size_t Count(Program program) const;

  std::vector<Seat> seats;
  uint32_t etcd_minor = 0;  // If Bulkhead's members are in etcd mode.
};

}  // namespace bulkhead::ctl
