// Followers that catch up by snapshot while things happen.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>

#include "tests/e2e/harness/faulty_cluster.h"
#include "tests/e2e/harness/short_log.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

using std::chrono::steady_clock;

// Caches, memtables and rings, whatever the size of the store.
constexpr uint64_t kDaemonMegabytesMax = 500;

uint64_t StoreMegabytes() {
  const char* megabytes = std::getenv("BULKHEAD_SNAPSHOT_MB");
  return megabytes != nullptr ? std::stoull(megabytes) : 32;
}

void ForgetPeakMemory(Member& member) {
  for (const auto& [name, pid] : member.process().Children()) {
    std::ofstream("/proc/" + std::to_string(pid) + "/clear_refs") << "5";
  }
}

void ExpectBoundedMemory(Member& member, const char* role) {
  for (const auto& [name, pid] : member.process().Children()) {
    const std::string status = ReadFile("/proc/" + std::to_string(pid) + "/status");
    const std::string label = "VmHWM:";
    const uint64_t megabytes = std::stoull(status.substr(status.find(label) + label.size())) >> 10;
    std::cout << "The " << role << "'s " << name << " peaked at " << megabytes << " MB\n";
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)  // They hold on to memory.
    EXPECT_LT(megabytes, kDaemonMegabytesMax) << role << " " << name;
#endif
  }
}

// Waits as long as the receiver's store keeps changing.
void WaitUntilInstalled(const Member& follower) {
  for (uintmax_t bytes = 0; CountLogged(follower, "installed a snapshot") == 0;) {
    WaitFor("the snapshot to make progress", [&] {
      uintmax_t now = 0;
      std::error_code error;
      for (std::filesystem::recursive_directory_iterator entry(StoreDir(follower), error), end;
           !error && entry != end; entry.increment(error)) {
        now += entry->is_regular_file(error) ? entry->file_size(error) : 0;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      return std::exchange(bytes, now) != now || CountLogged(follower, "installed a snapshot") > 0;
    });
  }
}

TEST(CatchUpTest, ALargeStoreUnderLoadTakesOneSnapshotAndNoElection) {
  Cluster cluster(3, Patient() + ShortLog() + Words{"--quota-backend-bytes=8000000000"});
  Member& follower = cluster.Follower();
  follower.Stop();
  Client& client = cluster.Leader().client();
  const std::string value = RandomBytes(1 << 20, 1);
  for (uint64_t i = 0; i < StoreMegabytes(); ++i) {
    ASSERT_OK(client.Set("big/" + std::to_string(i), value));
  }
  LeaveBehind(cluster, client, follower);

  Member& leader = cluster.Leader();
  const uint64_t term = cluster.Term();
  WriteLoad load(cluster, kGentle);
  load.WaitForProgress();
  ForgetPeakMemory(leader);
  const auto began = steady_clock::now();
  follower.Start();
  WaitUntilInstalled(follower);
  follower.WaitUntilReady();
  load.WaitForProgress();
  std::cout << "Catching up with " << StoreMegabytes() << " MB took "
            << std::chrono::duration<double>(steady_clock::now() - began).count() << " s\n";

  ExpectBoundedMemory(leader, "leader");
  ExpectBoundedMemory(follower, "follower");
  load.StopAndVerify();
  EXPECT_EQ(cluster.Term(), term);
  EXPECT_EQ(CountLogged(follower, "receiving a snapshot"), 1);
}

TEST(CatchUpTest, TwoSnapshotsInARowWithADefragmentationDuringEach) {
  FaultyCluster cluster(3, Patient() + ShortLog() + Words{"--election-timeout=1000"});
  Member& follower = cluster.Follower();
  disk_faults::FaultyDisk& disk = cluster.disk(follower);
  Member& leader = cluster.Leader();
  Client& client = leader.client();
  WriteLoad load(cluster, kGentle);
  const std::string transfer_hangs = "sync hang " + StoreDir(follower) + "/staged";
  for (size_t round = 1; round <= 2; ++round) {
    load.WaitForProgress();
    // Its applier lives on, but its Raft process is not restarted yet.
    follower.process().Signal(SIGSTOP);
    kill(follower.DaemonPids("bulkhead-raft").at(0), SIGKILL);
    WaitUntilLogged(leader, "lost the connection to a peer", round);
    LeaveBehind(cluster, client, follower);
    disk.SetRules({transfer_hangs});
    follower.process().Signal(SIGCONT);
    WaitFor("a snapshot to arrive", [&] { return disk.WasHit(); });

    // One that ends during the transfer, and one that the installation overtakes.
    ASSERT_OK(Defragment(follower.client()));
    Words old_store_hangs;
    for (const auto& entry : std::filesystem::directory_iterator(StoreDir(follower))) {
      if (!entry.path().filename().string().starts_with("db-")) continue;
      old_store_hangs.push_back("sync hang " + entry.path().string() + "/");
    }
    disk.SetRules(old_store_hangs + Words{transfer_hangs});
    auto overtaken = std::async([&] { return Defragment(follower.client()); });
    WaitUntilLogged(follower, "starting defragment", 2 * round);
    const size_t installed = CountLogged(follower, "installed a snapshot");
    disk.SetRules(old_store_hangs);
    WaitUntilLogged(follower, "installed a snapshot", installed + 1);
    disk.Heal();
    EXPECT_OK(overtaken.get());
  }
  load.WaitForProgress();
  cluster.CutPower({&follower}, 1);
  cluster.Start();
  load.StopAndVerify();
}

}  // namespace
}  // namespace bulkhead::e2e
