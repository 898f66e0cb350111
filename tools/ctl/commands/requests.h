#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>

#include "proto/etcd/kv.pb.h"
#include "shared/base/prefix_end.h"
#include "tools/ctl/cli/command.h"

// The arguments of get, put and del, on the command line and in a transaction.
namespace bulkhead::ctl {

// The range end that stands for no end, and the least key.
inline const std::string kNoEnd(1, '\0');

// An empty prefix covers every key.
void SetPrefix(const std::string& prefix, auto& request) {
  request.set_key(prefix.empty() ? kNoEnd : prefix);
  request.set_range_end(PrefixEnd(prefix));
}

// Reads --consistency.
absl::StatusOr<bool> IsSerializable(const std::string& consistency);
absl::StatusOr<int64_t> ParseLeaseId(const std::string& text);

struct GetOptions {
  bool value_only = false;
  bool stream = false;
};

// What becomes of a request once its arguments have been read.
struct RequestHandlers {
  std::function<absl::Status(const Globals&, const etcdserverpb::RangeRequest&, GetOptions)> get;
  std::function<absl::Status(const Globals&, const etcdserverpb::PutRequest&)> put;
  std::function<absl::Status(const Globals&, const etcdserverpb::DeleteRangeRequest&)> del;
  bool may_read_input = true;  // For the value of a put.
};

void AddRequestCommands(Command root, const RequestHandlers& handlers);

}  // namespace bulkhead::ctl
