// Flushes, restarts, snapshots, damage, and the real threads.

#include <gtest/gtest.h>
#include <rocksdb/env.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <future>

#include "daemons/applier/process_host.h"
#include "shared/api/errors.h"
#include "shared/base/wire.h"
#include "tests/unit/applier/member.h"

namespace bulkhead::applier {
namespace {

namespace fs = std::filesystem;
using std::chrono::seconds;
using Texts = std::vector<std::string>;

absl::Status FailureOf(const std::function<void()>& action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.reason;
  }
  return absl::OkStatus();
}

bool Mentions(const absl::Status& status, const std::string& text) {
  return status.message().find(text) != std::string::npos;
}

// A disk that can refuse to make table files.
class FaultyEnv : public rocksdb::EnvWrapper {
 public:
  FaultyEnv() : EnvWrapper(rocksdb::Env::Default()) {}

  rocksdb::Status NewWritableFile(const std::string& name,
                                  std::unique_ptr<rocksdb::WritableFile>* file,
                                  const rocksdb::EnvOptions& options) override {
    if (on_table_file && name.ends_with(".sst")) on_table_file();
    if (failing && name.ends_with(".sst")) return rocksdb::Status::IOError(name, "refused");
    return EnvWrapper::NewWritableFile(name, file, options);
  }

  std::atomic<bool> failing = false;
  std::function<void()> on_table_file;  // Runs on RocksDB's threads.
};

class ApplierRecoveryTest : public testing::Test, protected Member {
 protected:
  ApplierRecoveryTest() {
    options.database.env = &env_;
    config.mend_store = false;
  }
  void TearDown() override { Crash(); }

  uint64_t IndexOnDisk() {
    Crash();
    CHECK(Open().ok());
    const uint64_t index = Take<ipc::StoreState>(raft).at(0).header.applied_index;
    Crash();
    return index;
  }

  Texts Folders() const {
    Texts names;
    for (const auto& entry : fs::directory_iterator(directory.path())) {
      names.push_back(entry.path().filename());
    }
    std::sort(names.begin(), names.end());
    return names;
  }

  FaultyEnv env_;
};

TEST_F(ApplierRecoveryTest, FlushedIndexIsReportedOnlyOnceItIsOnDisk) {
  config.snapshot_count = 10;
  Start();
  for (int i = 0; i < 9; ++i) Put("a", "");
  Turn();
  EXPECT_TRUE(host.tasks.empty());
  Put("a", "");
  Turn();
  auto progress = Take<ipc::ApplyProgress>(raft).back();
  EXPECT_EQ(progress.header.applied_index, 10);
  EXPECT_EQ(progress.header.flushed_index, 0);
  EXPECT_FALSE(progress.wake);
  Settle();
  progress = Take<ipc::ApplyProgress>(raft).back();
  EXPECT_EQ(progress.header.flushed_index, 10);
  EXPECT_TRUE(progress.wake);

  for (int i = 0; i < 20; ++i) Put("a", "");
  Turn();
  EXPECT_TRUE(host.tasks.empty());
  EXPECT_EQ(host.wake_at, host.now + seconds(1));
  EXPECT_EQ(IndexOnDisk(), 10);
  Start();
  Stop();
  EXPECT_EQ(IndexOnDisk(), 30);
}

TEST_F(ApplierRecoveryTest, NewRaftHearsOfADurableStore) {
  Start();
  Put("a", "");
  applier->OnDetach(kRaft);
  applier->OnAttach(kRaft, raft);
  EXPECT_EQ(Take<ipc::StoreState>(raft).at(0).header.applied_index, 1);
  EXPECT_EQ(IndexOnDisk(), 1);
}

TEST_F(ApplierRecoveryTest, FailedFlushAsksForARestartAndIsNotReported) {
  config.snapshot_count = 1;
  Start();
  Put("a", "");
  env_.failing = true;
  EXPECT_TRUE(absl::IsUnavailable(FailureOf([&] { Settle(); })));
  EXPECT_EQ(Take<ipc::ApplyProgress>(raft).back().header.flushed_index, 0);
  Crash();
  env_.failing = false;
  Start();
  EXPECT_EQ(Count(), 1);
}

// RocksDB flushes by itself here, at points that we do not choose.
TEST_F(ApplierRecoveryTest, CrashNeitherSkipsNorRepeatsAnEntry) {
  options.database.memtable_bytes = 256 << 10;
  Start();
  const auto txn = FromText<pb::InternalRaftRequest>(R"(txn {
      success { request_put { key: "counter" value: ")" +
                                                     std::string(3000, 'v') + R"(" } }
      success { request_delete_range { key: "x" range_end: "z" } }
      success { request_put { key: "z" } } })");
  for (int round = 1; round <= 4; ++round) {
    for (int i = 0; i < 150; ++i) {
      Put("y", "");
      Submit(txn, kOtherId);
    }
    Turn();
    const uint32_t hash = HashKv().hash();
    Crash();
    Start();
    EXPECT_EQ(HashKv().hash(), hash);
    EXPECT_EQ(Read(R"(range { key: "z" })").As<pb::RangeResponse>().kvs(0).version(), 150 * round);
  }
  EXPECT_GT(IndexOnDisk(), 0);
}

TEST_F(ApplierRecoveryTest, BatchWrittenDuringADefragmentReachesTheDiskWholeOrNotAtAll) {
  const std::string path = directory.path() + "/tables";
  options.database.memtable_bytes = 64 << 20;
  std::shared_ptr<Database> database = *Database::Open(host, options.database, path, true);
  Batch first(*database);
  first.Put(Table::kMeta, "first", "");
  ASSERT_OK(database->Write(first));
  // It takes a while to get from its first table to its second.
  Batch slow(*database);
  for (int i = 0; i < 200'000; ++i) slow.Put(Table::kMeta, std::to_string(i), "");
  slow.Put(Table::kOlder, "0", "");

  // The batch begins during the first flush, and the second is the last before a crash.
  std::atomic<int> files = 0;
  std::future<absl::Status> written;
  env_.on_table_file = [&, open = database.get()] {
    const int file = ++files;
    if (file == 1)
      written = std::async(std::launch::async, [&, open] { return open->Write(slow); });
    if (file == 2) open->AbandonReclaim();
  };
  EXPECT_OK(database->Reclaim());
  EXPECT_OK(written.get());
  database.reset();
  env_.on_table_file = nullptr;

  database = *Database::Open(host, options.database, path, false);
  std::string value;
  EXPECT_EQ(database->Get(Table::kMeta, "0", nullptr, value),
            database->Get(Table::kOlder, "0", nullptr, value));
}

TEST_F(ApplierRecoveryTest, RevisionSurvivesCompactingEverythingAndThePurgeResumes) {
  Start();
  for (int i = 0; i < 1500; ++i) Put(std::to_string(i), "");
  Write(R"(delete_range { key: "\0" range_end: "\0" })");
  Write("compaction { revision: 1502 }");
  RunTask();
  Stop();
  Start();
  EXPECT_EQ(Read(R"(range { key: "1" revision: 1501 })").status, errors::kCompacted.status());
  EXPECT_EQ(Write(R"(put { key: "a" })").As<pb::PutResponse>().header().revision(), 1503);
  Write(R"(delete_range { key: "a" })");
  Write("compaction { revision: 1504 physical: true }");
  EXPECT_EQ(Status().dbsize(), kEmptyStoreBytes + kChangeBytes + 1);
}

TEST_F(ApplierRecoveryTest, ServesNothingUntilItHasCaughtUpWithRaftAndTheFrontEnd) {
  Start();
  for (int i = 0; i < 3; ++i) Put("a", "");
  Crash();
  ASSERT_OK(Open());
  Deliver(kApi, ipc::Hello{4});
  const uint64_t id = Ask(R"(range { key: "a" serializable: true })");
  Deliver(kApi, ipc::WatchSync{1, 1});
  SetRole(term, leader);
  Deliver(kRaft, ipc::ReplayTo{2});
  for (uint64_t index = 1; index <= 3; ++index) {
    Turn();
    EXPECT_TRUE(answers.empty());
    DeliverEntry(index);
  }
  EXPECT_EQ(Await(id).As<pb::RangeResponse>().kvs(0).version(), 3);
  EXPECT_EQ(Take<ipc::WatchMark>(api).at(0).header.revision, 4);

  Crash();
  ASSERT_OK(Open());
  Deliver(kApi, ipc::Hello{0});
  SetRole(term, leader);
  Deliver(kRaft, ipc::ReplayTo{3});
  DeliverEntry(1);
  Ask("status {}");
  Turn();
  EXPECT_TRUE(answers.empty());
}

TEST_F(ApplierRecoveryTest, EntryThatItCannotUnderstandStopsTheMember) {
  std::string unknown;
  wire::AppendBytes(unknown, /*field=*/18000, {});
  for (const std::string& payload :
       {std::string("\x22\x7f"), std::string("\x22\x01\xff"), unknown}) {
    Start();
    const absl::Status reason = FailureOf([&] { Append(payload); });
    EXPECT_TRUE(payload == unknown ? absl::IsFailedPrecondition(reason) : absl::IsDataLoss(reason));
    EXPECT_TRUE(Mentions(reason, "log entry 1")) << reason;
    log.clear();
    EXPECT_EQ(IndexOnDisk(), 0);
  }
}

TEST_F(ApplierRecoveryTest, RefusesANewerFormatAndMissingFiles) {
  Start();
  Put("a", "");
  Stop();
  const std::string store = directory.path() + "/db-1";
  std::ofstream(store + "/FORMAT") << "bulkhead store 3\n";
  EXPECT_TRUE(absl::IsFailedPrecondition(Open()));
  EXPECT_TRUE(Mentions(Open(), "format 3"));
  std::ofstream(store + "/FORMAT") << "bulkhead store 2\n";
  fs::remove(store + "/CURRENT");
  EXPECT_TRUE(absl::IsDataLoss(Open()));
  EXPECT_TRUE(Mentions(Open(), "CURRENT"));
}

TEST_F(ApplierRecoveryTest, DamagedFileIsNamedAndNeverServed) {
  Start();
  Put("a", RandomBytes(5000));
  Stop();
  fs::path damaged;
  for (const auto& file : fs::directory_iterator(directory.path() + "/db-1")) {
    if (file.path().extension() == ".sst" && file.file_size() > 5000) damaged = file.path();
  }
  std::fstream(damaged, std::ios::in | std::ios::out).seekp(2500).write("damage", 6);
  Start();
  const absl::Status reason = FailureOf([&] { Read(R"(range { key: "a" })"); });
  EXPECT_TRUE(absl::IsDataLoss(reason));
  EXPECT_TRUE(Mentions(reason, damaged)) << reason;
}

TEST_F(ApplierRecoveryTest, DamagedHistoryIsNeverServed) {
  Start();
  Put("a", std::string(100'000, 'v'));
  Put("a", "");
  Stop();
  fs::path blob;
  for (const auto& file : fs::directory_iterator(directory.path() + "/db-1")) {
    if (file.path().extension() == ".blob") blob = file.path();
  }
  const uintmax_t size = fs::file_size(blob);
  std::fstream(blob, std::ios::in | std::ios::out).seekp(static_cast<int64_t>(size / 2)).put('w');
  Start();
  EXPECT_TRUE(absl::IsDataLoss(FailureOf([&] { Read(R"(range { key: "a" revision: 2 })"); })));
  Crash();
  fs::resize_file(blob, size - 1);
  for (int missing = 0; missing < 2; ++missing) {
    const absl::Status status = Open();
    EXPECT_TRUE(absl::IsDataLoss(status) && Mentions(status, blob)) << status;
    fs::remove(blob);
  }
}

class ApplierSnapshotTest : public ApplierRecoveryTest {
 protected:
  struct Snapshot {
    ipc::SnapshotOpened opened{};
    Texts chunks;
    uint32_t hash = 0;
  };

  ApplierSnapshotTest() {
    source_.Start();
    source_.Submit(FromText<logpb::MembershipChange>("result { members { id: 9 } }"));
    source_.Write("lease_grant { ID: 7 TTL: 60 }");
    for (int i = 0; i < 900; ++i) source_.Put(std::to_string(i % 300), std::string(4000, 'v'), 7);
    source_.Write("compaction { revision: 700 }");
    source_.RunTask();  // Leaves the purge half done.
    Start();
    for (int i = 0; i < 300; ++i) Put("old" + std::to_string(i), std::string(10'000, 'v'));
    Turn();
  }

  Snapshot TakeSnapshot(uint64_t format = kFormatVersion) {
    source_.Deliver(kRaft, ipc::SnapshotOpen{1});
    Snapshot snapshot{.hash = source_.HashKv().hash()};
    snapshot.opened = Take<ipc::SnapshotOpened>(source_.raft).at(0).header;
    source_.Put("after the snapshot", "");
    for (int i = 0; i < 10; ++i) source_.Deliver(kRaft, ipc::SnapshotPull{1, format});
    source_.Settle();
    const auto chunks = Take<ipc::SnapshotChunk>(source_.raft);
    for (const auto& chunk : chunks) {
      EXPECT_EQ(chunk.header.last != 0, &chunk == &chunks.back());
      EXPECT_LT(chunk.payload.size(), 1'100'000);
      snapshot.chunks.push_back(chunk.payload);
    }
    source_.Deliver(kRaft, ipc::SnapshotClose{1});
    return snapshot;
  }

  void Send(const Snapshot& snapshot, uint64_t transfer, size_t count = SIZE_MAX) {
    Deliver(kRaft, ipc::InstallBegin{transfer, snapshot.opened.index, snapshot.opened.term});
    for (size_t i = 0; i < std::min(count, snapshot.chunks.size()); ++i) {
      Deliver(kRaft, ipc::InstallChunk{transfer, i + 1 == snapshot.chunks.size()},
              snapshot.chunks[i]);
    }
  }

  void ExpectInstalled(const Snapshot& snapshot, uint64_t transfer) {
    Settle();
    const auto states = Take<ipc::StoreState>(raft);
    ASSERT_EQ(states.size(), 1);
    EXPECT_EQ(states[0].header.transfer, transfer);
    EXPECT_EQ(states[0].header.applied_index, snapshot.opened.index);
    EXPECT_EQ(Answer{.bytes = states[0].payload}.As<logpb::Membership>().members(0).id(), 9);
    EXPECT_EQ(HashKv().hash(), snapshot.hash);
    log = source_.log;
  }

  void ExpectRefused() {
    Settle();
    EXPECT_TRUE(Take<ipc::InstallProgress>(raft).back().header.failed);
    EXPECT_TRUE(Take<ipc::StoreState>(raft).empty());
    EXPECT_EQ(Folders(), Texts{"db-1"});
    EXPECT_EQ(Read(R"(range { key: "old1" })").As<pb::RangeResponse>().count(), 1);
  }

  Member source_;
};

TEST_F(ApplierSnapshotTest, InstallRebuildsEverythingAndSparesOldReaders) {
  source_.Write("alarm { action: ACTIVATE memberID: 1 alarm: NOSPACE }");
  const Snapshot snapshot = TakeSnapshot();
  Deliver(kApi, ipc::WatchSync{1, 1});
  const uint64_t reader = Ask(R"(range { key: "old" range_end: "p" })");
  Write("compaction { revision: 200 }");
  const uint64_t epoch = Take<ipc::StoreStatus>(api).back().header.epoch;
  Send(snapshot, 5);
  ExpectInstalled(snapshot, 5);
  EXPECT_EQ(Take<ipc::InstallProgress>(raft).size(), snapshot.chunks.size() - 1);
  const ipc::StoreStatus status = Take<ipc::StoreStatus>(api).back().header;
  EXPECT_NE(status.epoch, epoch);
  EXPECT_TRUE(status.no_space_alarm);
  const ipc::WatchMark mark = Take<ipc::WatchMark>(api).back().header;
  EXPECT_EQ(std::tuple(mark.token, mark.revision, mark.compact_revision), std::tuple(0, 901, 700));
  EXPECT_EQ(Status().dbsize(), source_.Status().dbsize()) << "the purge did not resume";

  EXPECT_EQ(Folders(), (Texts{"db-1", "db-2"}));
  EXPECT_EQ(Await(reader).As<pb::RangeResponse>().kvs_size(), 300);
  EXPECT_EQ(Folders(), Texts{"db-2"});

  DeliverEntry(3);  // One that it has already.
  DeliverEntry(log.size());
  EXPECT_EQ(Count(), 300);
  Crash();
  Start();
  Write("lease_revoke { ID: 7 }");
  EXPECT_EQ(Count(), 0);
}

// Release 0.1.0 names no format when it receives, and sends format 1.
TEST_F(ApplierSnapshotTest, ASnapshotInFormat1IsConvertedWithItsPurgeHalfDone) {
  source_.Put("1", "small");
  source_.Put("1", "small again");
  source_.Write(R"(delete_range { key: "2" range_end: "3" })");
  const Snapshot snapshot = TakeSnapshot(/*format=*/0);
  EXPECT_EQ(snapshot.chunks[0].substr(4, 4), std::string("\0\0\0\1", 4));
  Send(snapshot, 5);
  ExpectInstalled(snapshot, 5);
  EXPECT_EQ(Folders(), Texts{"db-3"});
  DeliverEntry(log.size());
  for (Member* member : {&source_, static_cast<Member*>(this)}) {
    member->Write("lease_revoke { ID: 7 }");
    member->Write("compaction { revision: 906 physical: true }");
  }
  EXPECT_EQ(Count(), 2);
  EXPECT_EQ(HashKv().hash(), source_.HashKv().hash());
  EXPECT_EQ(Status().dbsize(), source_.Status().dbsize());
}

TEST_F(ApplierSnapshotTest, CrashAtAnyStepLeavesTheOldStoreOrTheNew) {
  const Snapshot snapshot = TakeSnapshot();
  Stop();
  const test::TempDir copy;
  fs::copy(directory.path(), copy.path(), fs::copy_options::recursive);
  for (size_t staged = 0; staged <= snapshot.chunks.size(); ++staged) {
    Start();
    Send(snapshot, 5);
    for (size_t i = 0; i + 1 < staged; ++i) RunTask();
    if (staged > 0) host.tasks.front().work();  // The applier never hears that this is done.
    EXPECT_EQ(IndexOnDisk(), 300);
    EXPECT_EQ(Folders(), Texts{"db-1"});
  }
  Start();
  Send(snapshot, 6);
  ExpectInstalled(snapshot, 6);
  Crash();
  // As if it had died before removing the old store.
  fs::copy(copy.path(), directory.path(), fs::copy_options::recursive);
  EXPECT_EQ(IndexOnDisk(), snapshot.opened.index);
  EXPECT_EQ(Folders(), Texts{"db-2"});
}

TEST_F(ApplierSnapshotTest, LaterSnapshotReplacesAnUnfinishedOneAndAStaleOneIsIgnored) {
  const Snapshot first = TakeSnapshot();
  const Snapshot second = TakeSnapshot();
  Send(first, 5, 2);
  RunTask();
  const uint64_t defragment = Ask("defragment {}");
  Send(second, 6);
  Deliver(kRaft, ipc::InstallAbort{5});
  ExpectInstalled(second, 6);
  EXPECT_OK(Await(defragment).status);
  Send(first, 7);
  ExpectInstalled(second, 7);
  EXPECT_EQ(Folders(), Texts{"db-4"});

  Send(second, 8, 1);
  Settle();
  Deliver(kRaft, ipc::InstallAbort{8});
  Settle();
  EXPECT_EQ(Folders(), Texts{"db-4"});
}

TEST_F(ApplierSnapshotTest, DamagedSnapshotIsRefusedAndHarmsNothing) {
  const Snapshot sound = TakeSnapshot();
  const std::vector<std::function<void(Snapshot&)>> damages = {
      [](Snapshot& snapshot) { snapshot.chunks[1][5000] ^= 1; },
      [](Snapshot& snapshot) { snapshot.chunks[0][7] = kFormatVersion + 1; },  // The version.
      [](Snapshot& snapshot) { snapshot.chunks[1].resize(3); },
      [](Snapshot& snapshot) { snapshot.chunks.erase(snapshot.chunks.begin() + 1); },
      [](Snapshot& snapshot) { snapshot.chunks.pop_back(); },
      [](Snapshot& snapshot) { ++snapshot.opened.index; },
      [this](Snapshot& /*snapshot*/) { env_.failing = true; }};
  for (const auto& damage : damages) {
    Snapshot snapshot = sound;
    damage(snapshot);
    Send(snapshot, 5);
    ExpectRefused();
  }
  env_.failing = false;
  Send(sound, 6);
  ExpectInstalled(sound, 6);
}

TEST(ApplierHostTest, LanesAreIndependentAndFinishOnTheLoop) {
  EventLoop loop;
  ProcessHost host(loop, [](const absl::Status& /*reason*/) {});
  std::promise<void> scanned;
  Texts finished;
  const auto loop_thread = std::this_thread::get_id();
  host.Run(
      Lane::kReclaim, [&] { scanned.get_future().wait(); },
      [&] {
        finished.emplace_back("reclaim");
        loop.Stop();
      });
  host.Run(
      Lane::kScan, [&] { EXPECT_NE(std::this_thread::get_id(), loop_thread); },
      [&] {
        EXPECT_EQ(std::this_thread::get_id(), loop_thread);
        finished.emplace_back("scan");
        scanned.set_value();
      });
  loop.Run();
  EXPECT_EQ(finished, (Texts{"scan", "reclaim"}));

  const TimePoint when = host.Now() + std::chrono::milliseconds(20);
  host.WakeAt(when);
  loop.AtTurnEnd([&] {
    if (host.Now() >= when) loop.Stop();
  });
  loop.Run();
}

}  // namespace
}  // namespace bulkhead::applier
