#include "shared/watch/rules.h"

#include "proto/etcd/watch.pb.h"
#include "shared/api/errors.h"

namespace bulkhead::watch {
namespace {

using etcdserverpb::WatchCreateRequest;

constexpr std::string_view kZeroByte("\0", 1);

}  // namespace

void Options::Read(const WatchCreateRequest& request) {
  prev_kv = request.prev_kv();
  fragment = request.fragment();
  progress_notify = request.progress_notify();
  for (const int filter : request.filters()) {
    no_put |= filter == WatchCreateRequest::NOPUT;
    no_delete |= filter == WatchCreateRequest::NODELETE;
  }
}

std::string_view KeyOf(const WatchCreateRequest& request) {
  return request.key().empty() ? kZeroByte : request.key();
}

std::optional<std::string> DescribeRefusal(const absl::Status& status) {
  if (status.ok()) return "";
  const char* code = nullptr;
  if (absl::IsPermissionDenied(status)) code = "PermissionDenied";
  if (absl::IsUnauthenticated(status)) code = "Unauthenticated";
  if (absl::IsInvalidArgument(status)) code = "InvalidArgument";
  if (code == nullptr) return std::nullopt;
  return std::string("rpc error: code = ") + code + " desc = " + std::string(status.message());
}

std::string FindFault(const WatchCreateRequest& request, const std::string& refusal,
                      bool id_taken) {
  const std::string_view end = request.range_end();
  if (request.start_revision() < 0) return errors::kCompacted.text;
  if (!refusal.empty()) return refusal;
  if (!end.empty() && end != kZeroByte && KeyOf(request) >= end)
    return "mvcc: watcher range is empty";
  if (request.watch_id() != 0 && id_taken)
    return "mvcc: duplicate watch ID provided on the WatchStream";
  return {};
}

}  // namespace bulkhead::watch
