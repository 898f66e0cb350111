// Disks that are full, that fail, and that give back other bytes than they were given.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "tests/e2e/harness/faulty_cluster.h"
#include "tests/e2e/harness/short_log.h"
#include "tests/e2e/harness/write_load.h"

namespace bulkhead::e2e {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;

struct Failure {
  const char* name;
  const char* rule;
  const char* path;  // Below the member's directory.
  const char* text;
};

std::ostream& operator<<(std::ostream& out, const Failure& failure) { return out << failure.name; }

class FailingDiskTest : public testing::TestWithParam<Failure> {
 protected:
  static std::string PathOn(const Member& member) {
    return member.DataDir() + "/member" + GetParam().path;
  }

  // Waits until the member has complained more than once, so it has tried to recover in vain.
  static void ExpectComplaints(const Member& member) {
    WaitUntilLogged(member, "a daemon died", 3);
    EXPECT_THAT(member.Logged("a daemon died", "reason"),
                testing::Each(AllOf(HasSubstr(GetParam().text), HasSubstr(PathOn(member)))));
  }

  static void Break(FaultyCluster& cluster, Member& member) {
    cluster.disk(member).SetRules({std::string(GetParam().rule) + " " + PathOn(member)});
  }
};

TEST_P(FailingDiskTest, LosesNothingSaysSoAndComesBackByItself) {
  FaultyCluster cluster(1, ShortLog());
  Member& member = cluster[0];
  WriteLoad load(cluster, kGentle);
  load.WaitForProgress();
  Break(cluster, member);
  ExpectComplaints(member);
  cluster.disk(member).Heal();
  load.WaitForProgress();

  // What it acknowledged since must not rest on anything that a failed sync forgot.
  cluster.CutPower({&member}, 1);
  Break(cluster, member);
  member.Start();
  ExpectComplaints(member);
  member.Stop();
  cluster.disk(member).Heal();
  cluster.Start();
  load.WaitForProgress();
  load.StopAndVerify();
}

INSTANTIATE_TEST_SUITE_P(
    Each, FailingDiskTest,
    testing::Values(Failure{"FullLog", "write ENOSPC", "/wal", "No space left on device"},
                    Failure{"FullStore", "write ENOSPC", "/store", "No space left on device"},
                    Failure{"LogSyncFails", "sync EIO", "/wal", "Input/output error"},
                    Failure{"StoreSyncFails", "sync EIO", "/store", "Input/output error"}));

TEST(FullDiskTest, TheOthersTakeOverFromALeaderWhoseDiskIsFull) {
  FaultyCluster cluster(
      3, ShortLog() + Words{"--election-timeout=5000", "--disk-stall-timeout=400ms"});
  WriteLoad load(cluster, kGentle);
  load.WaitForProgress();
  Member& leader = cluster.Leader();
  Member& follower = cluster.Follower();
  const uint64_t id = leader.client().Status().value().header().member_id();
  cluster.disk(leader).SetRules({"write ENOSPC " + leader.DataDir()});
  WaitFor("another leader", [&] {
    const uint64_t now = follower.client().Status().value().leader();
    return now != 0 && now != id;
  });
  SetUntilAcknowledged(follower, "k", "v");

  // An operator's first thought.
  leader.process().KillAll();
  leader.Start();
  WaitUntilLogged(leader, "a daemon died", 2);
  cluster.disk(leader).Heal();
  leader.WaitUntilReady();
  load.WaitForProgress();
  load.StopAndVerify();
}

// A killed member whose last acknowledged write is the last record of its log.
class DamagedTailTest : public testing::TestWithParam<size_t> {};

TEST_P(DamagedTailTest, StopsTheMemberWithTheFilesName) {
  Cluster cluster(1);
  Member& member = cluster[0];
  const std::string value = RandomBytes(GetParam(), 1);
  ASSERT_OK(member.client().Set("k", "old"));
  ASSERT_OK(member.client().Set("k", value));
  member.process().KillAll();

  fs::path damaged;
  for (const auto& entry : fs::directory_iterator(member.WalDir())) {
    std::string bytes = ReadFile(entry.path());
    const size_t offset = bytes.find(value);
    if (offset == std::string::npos) continue;
    // Zeros, which is what a torn write leaves too.
    bytes.replace(offset, value.size(), value.size(), '\0');
    std::ofstream(damaged = entry.path()) << bytes;
  }
  member.Start();
  WaitFor("a refusal or a start", [&] {
    return !member.Running() || CountLogged(member, "ready to serve client requests") > 0;
  });
  ASSERT_FALSE(member.Running()) << "it has forgotten an acknowledged write";
  EXPECT_THAT(member.Logged("the member cannot go on", "reason"),
              Contains(HasSubstr(damaged.string() + " at offset")));
}

// The larger value makes the first segment grow.
INSTANTIATE_TEST_SUITE_P(Each, DamagedTailTest, testing::Values(2'000, 600'000));

// A stopped member with keys, history and a lease in several files of its store, and in two
// segments.
class FlippedByteTest : public testing::TestWithParam<std::string> {
 protected:
  FlippedByteTest() {
    member_.client().LeaseGrant(600, 1).value();
    for (int run = 0; run < 2; ++run) {
      cluster_.Start();
      for (int i = 0; i < 24; ++i) {
        member_.client()
            .Set(std::to_string(i % 16), RandomBytes(400, run * 100 + i), i % 2)
            .value();
      }
      truth_ = ReadEverything().value();
      member_.Stop();
    }
    fs::copy(member_.DataDir(), pristine_, fs::copy_options::recursive);
  }

  absl::StatusOr<std::string> ReadEverything() {
    Client client(member_.client_port().Address(), {.timeout = std::chrono::seconds(1)});
    std::string text;
    for (const char* revision : {"10", "20", "0"}) {
      auto range = client.Range(std::string(R"(key: '\0' range_end: '\0' revision: )") + revision);
      if (!range.ok()) return range.status();
      text += std::to_string(range->header().revision());
      range->clear_header();
      text += range->SerializeAsString();
    }
    const auto hash = client.HashKv(0);
    const auto lease = client.LeaseTimeToLive(1);
    if (!hash.ok() || !lease.ok()) return absl::UnavailableError("no answer");
    return text + std::to_string(hash->hash()) + " " + std::to_string(lease->keys_size());
  }

  // Returns the file.
  fs::path RestoreAndFlip(uint64_t seed) {
    fs::remove_all(member_.DataDir());
    fs::copy(pristine_, member_.DataDir(), fs::copy_options::recursive);
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(member_.DataDir())) {
      if (entry.path().filename().string().find(GetParam()) != std::string::npos) {
        files.push_back(entry.path());
      }
    }
    std::sort(files.begin(), files.end());
    std::mt19937_64 random(seed);
    fs::path file = files.at(random() % std::max<size_t>(files.size(), 1));
    std::string bytes = ReadFile(file);
    // A segment ends in unused zeros, and a table's index and footer are a small part of it.
    const size_t used = bytes.find_last_not_of('\0') + 1;
    const size_t span = seed % 3 == 0 ? std::min<size_t>(used, 128) : used;
    const size_t offset = used - 1 - random() % span;
    bytes[offset] = static_cast<char>(bytes[offset] ^ (1 << random() % 8));
    std::ofstream(file) << bytes;
    std::cout << "seed " << seed << ": " << file << " at " << offset << '\n' << std::flush;
    return file;
  }

  Cluster cluster_{1};
  Member& member_ = cluster_[0];
  const std::string pristine_ = member_.home() + "/pristine";
  std::string truth_;
};

TEST_P(FlippedByteTest, StopsTheMemberWithTheFilesNameOrDoesNotMatter) {
  for (const uint64_t seed : test::Seeds(GetParam() == "sst" ? 18 : 6)) {
    const fs::path file = RestoreAndFlip(seed);
    member_.Start();
    absl::StatusOr<std::string> seen;
    WaitFor("an answer or a refusal", [&] {
      if (!member_.Running()) return true;
      return CountLogged(member_, "ready to serve client requests") > 0 &&
             (seen = ReadEverything()).ok();
    });
    if (seen.ok()) {
      ASSERT_TRUE(*seen == truth_) << "it served wrong values";
      member_.process().KillAll();
    } else {
      ASSERT_EQ(member_.process().Wait(), "exit 1");
      std::vector<std::string> reasons = member_.Logged("the member cannot go on", "reason");
      if (reasons.empty()) reasons = member_.Logged("cannot start", "error");
      EXPECT_THAT(reasons, Contains(HasSubstr(file.string())));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, FlippedByteTest,
                         testing::Values("seg", "json", "sst", "MANIFEST", "CURRENT", "FORMAT",
                                         "OPTIONS", "IDENTITY"),
                         [](const auto& kind) { return kind.param; });

}  // namespace
}  // namespace bulkhead::e2e
