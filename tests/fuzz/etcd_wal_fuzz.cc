// etcd's log and ".snap" files: any records with the right checksums, and then any damage to them.
// Whatever is accepted must become a log that the WAL writer and Raft can take.
// Links: etcd_file_builders

#include <absl/strings/str_format.h>

#include "daemons/applier/etcd/conversion.h"
#include "proto/etcd/log_entry.pb.h"
#include "shared/base/check.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/etcd_files/builders.h"
#include "tests/support/support.h"

namespace bulkhead::fuzz {
namespace {

using etcdfilepb::ConfChange;
using offlinepb::LogRecord;

enum Step : uint8_t { kEntry, kChange, kHardState, kSnapshot, kRaw, kNewFile, kDamage, kSteps };
constexpr size_t kFilesMax = 4;

void TakeStep(Input& input, test::EtcdWalBuilder& wal, const std::string& snap_dir) {
  const uint64_t step = input.Choice(kSteps);
  const uint64_t index = input.Number();
  const uint64_t term = input.Number();
  const uint64_t extra = input.Number();
  const std::string_view bytes = input.Piece();
  if (step == kEntry) wal.Entry(index, term, bytes);
  if (step == kChange) {
    wal.Change(index, term, static_cast<ConfChange::Type>(extra % 5), extra / 5, bytes);
  }
  if (step == kHardState) wal.HardState(term, extra, index);
  if (step == kRaw) wal.Record(static_cast<int>(extra % 7), bytes);
  if (step == kNewFile && wal.files().size() < kFilesMax) wal.BeginFile();
  if (step == kSnapshot) wal.Snapshot(index, term);
  if (step == kSnapshot && !bytes.empty()) {
    test::Overwrite(absl::StrFormat("%s/%016x-%016x.snap", snap_dir, term, index),
                    test::SnapFile(bytes));
  }
  if (step == kDamage) {
    std::string& file = wal.files().rbegin()->second;
    file.replace(index % (file.size() + 1), extra, bytes);
  }
}

void Run(std::string_view bytes) {
  const test::TempDir dir;
  Input input(bytes);
  const uint64_t applied = input.Number();
  const uint64_t applied_term = input.Number();
  const char* version = input.Choice(2) == 0 ? "" : "3.7.0";
  test::Overwrite(dir.path() + "/db",
                  test::BoltFile(test::EtcdDatabase(applied, applied_term, version)));
  test::EtcdWalBuilder wal;
  while (!input.empty()) TakeStep(input, wal, dir.path());
  wal.WriteTo(dir.path());

  uint64_t mark = 0;
  uint64_t last = 0;
  uint64_t last_term = 0;
  bool ended = false;
  const auto check = [&](const LogRecord& record) {
    CHECK(!ended);
    ended = record.has_identity();
    if (record.has_hard_state()) {
      CHECK(record.hard_state().term() >= last_term && record.hard_state().commit() <= last);
    } else if (!ended) {
      const LogRecord::Entry& entry = record.has_mark() ? record.mark() : record.entry();
      CHECK(record.has_mark() ? last == 0 : entry.index() == last + 1);
      CHECK(entry.term() > 0 && entry.term() >= last_term);
      last = entry.index();
      last_term = entry.term();
      if (record.has_mark()) mark = last;
    }
    return absl::OkStatus();
  };
  const auto source = applier::ConvertMember({dir.path(), dir.path(), {"http://a:1"}, {2, 1}, 2},
                                             check, [](uint64_t, uint64_t) {});
  if (source.ok()) {
    CHECK(ended && mark <= source->summary.index && source->summary.index <= last);
  } else {
    CHECK(absl::IsDataLoss(source.status()) || absl::IsFailedPrecondition(source.status()));
  }
}

std::vector<std::string> Seeds() {
  etcdserverpb::InternalRaftRequest grant;
  grant.mutable_lease_grant()->set_id(1);
  etcdfilepb::V2Request v2;
  v2.set_method("PUT");
  v2.set_path("/0/members/1/attributes");
  v2.set_value(R"({"name":"a","clientURLs":["http://a:2"]})");
  const char* v2_store = R"({"Root":{"Children":{"0":{"Children":{"members":{"Children":
      {"1":{"Children":{"raftAttributes":{"Value":"{}"}}}}}}}}}})";
  std::vector<std::string> seeds;
  for (uint64_t applied = 0; applied < 8; ++applied) {
    Script script = Script().Number(applied).Number(applied / 4 * 2).Number(applied % 2);
    const auto add = [&](Step step, uint64_t index, uint64_t term, uint64_t extra = 0,
                         std::string_view piece = {}) {
      script.Number(step).Number(index).Number(term).Number(extra).Piece(piece);
    };
    add(kChange, 1, 1, 5 + ConfChange::ADD, test::MemberJson(1));
    add(kEntry, 2, 2, 0, v2.SerializeAsString());
    add(kChange, 3, 2, 15 + ConfChange::ADD_LEARNER, test::MemberJson(3, true));
    if (applied > 3) add(kSnapshot, 3, 2, 0, v2_store);
    add(kNewFile, 0, 0);
    add(kEntry, 4, 2, 0, grant.SerializeAsString());
    add(kEntry, 5, 2);
    add(kHardState, 4, 3, 1);
    add(kChange, 5, 3, 15 + ConfChange::REMOVE);
    if (applied % 3 == 0) add(kDamage, 100, 0, 1000);
    seeds.push_back(script);
  }
  return seeds;
}

const Target kTarget("etcd_wal", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
