#include "daemons/applier/offline/adopted_tail.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>

#include <fstream>

#include "daemons/applier/state/state_machine.h"
#include "proto/bulkhead/offline.pb.h"
#include "shared/api/parse.h"

namespace bulkhead::applier {
namespace {

// Judged by the permissions at the database's end, since the tail is short.
bool DependsOnPatchRelease(const offlinepb::LogRecord::Entry& entry, Access& access) {
  etcdserverpb::InternalRaftRequest request;
  if (entry.is_membership() || !ParseMessage(entry.payload(), request) || !request.has_txn())
    return false;
  const uint32_t minor =
      request.has_etcd_mode() ? request.etcd_mode().minor() : request.header().etcd_minor();
  if (request.has_origin() || (minor != 5 && minor != 6)) return false;
  const etcdserverpb::TxnRequest txn = WithoutRanges(request.txn());
  return access.Identify(request.header().SerializeAsString(), {}).ok() &&
         access.Check(CheckedPart(txn)).ok() && !access.Check(txn).ok();
}

}  // namespace

absl::Status CheckAdoptedTail(Host& host, std::shared_ptr<Database> database,
                              const std::string& records_path) {
  StateMachine state(host, /*sort_bytes_max=*/0);
  state.Load(std::move(database));
  if (!state.auth().enabled()) return absl::OkStatus();
  std::ifstream file(records_path, std::ios::binary);
  google::protobuf::io::IstreamInputStream stream(&file);
  // The hard state follows the last entry.
  for (offlinepb::LogRecord record; !record.has_hard_state();) {
    record.Clear();
    if (!google::protobuf::util::ParseDelimitedFromZeroCopyStream(&record, &stream, nullptr))
      return absl::UnavailableError("cannot read " + records_path);
    const uint64_t index = record.entry().index();
    if (index > state.store().progress().applied_index &&
        DependsOnPatchRelease(record.entry(), state.access())) {
      return absl::FailedPreconditionError(absl::StrCat(
          "etcd had yet to apply entry ", index,
          ", a transaction that only some of its patch releases permit; start etcd again, stop its "
          "clients, and then stop it cleanly"));
    }
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::applier
