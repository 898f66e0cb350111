#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "shared/config/initial_cluster.h"
#include "supervisor/log/log_writer.h"
#include "supervisor/member/data_dir.h"
#include "supervisor/process/child.h"
#include "supervisor/process/hang.h"
#include "supervisor/settings/flags.h"
#include "tests/support/support.h"

namespace bulkhead::supervisor {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

std::string Text(const absl::Status& status) { return std::string(status.message()); }

class Flags : public testing::Test {
 protected:
  Config Read(const Words& arguments, const Words& environment = {}) {
    return ReadSettings(arguments, environment, warnings_).value().config;
  }
  absl::Status Refusal(const Words& arguments) {
    return ReadSettings(arguments, {}, warnings_).status();
  }

  Words warnings_;
};

TEST_F(Flags, DefaultsAreEtcdsAndThoseOfConfig) {
  Config config = Read({});
  EXPECT_THAT(warnings_, IsEmpty());
  EXPECT_EQ(config.data_dir, std::filesystem::current_path() / "default.etcd");
  EXPECT_EQ(config.wal_dir, config.data_dir + "/member/wal");
  EXPECT_THAT(config.initial_cluster.at("default"), ElementsAre("http://localhost:2380"));
  EXPECT_THAT(config.advertise_client_urls, ElementsAre("http://localhost:2379"));
  config.data_dir = config.wal_dir = config.store_dir = "";
  config.initial_cluster.clear();
  config.initial_advertise_peer_urls = config.advertise_client_urls = {};
  EXPECT_EQ(control::Encode(config), control::Encode(Config()));
}

TEST_F(Flags, TakeGosSyntax) {
  const Config config =
      Read({"-name", "a", "--name=b", "--quota-backend-bytes", "-1",
            "--wal-dir=", "--pre-vote=false", "--force-new-cluster", "--heartbeat-interval", "20"});
  EXPECT_EQ(config.name, "b");
  EXPECT_EQ(config.quota_backend_bytes, -1);
  EXPECT_FALSE(config.pre_vote);
  EXPECT_TRUE(config.force_new_cluster);
  EXPECT_EQ(config.heartbeat_interval, 20ms);
}

TEST_F(Flags, BeatVariablesWithAWarning) {
  const Config config = Read({"--name=flag"}, {"ETCD_NAME=variable", "ETCD_MAX_TXN_OPS=7",
                                               "ETCD_WAL_DIR=", "ETCD_NO_SUCH=secret", "PATH=/"});
  EXPECT_EQ(config.name, "flag");
  EXPECT_EQ(config.max_txn_ops, 7U);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("ETCD_NAME is ignored"),
                                     AllOf(HasSubstr("ETCD_NO_SUCH"), Not(HasSubstr("secret")))));
}

TEST_F(Flags, ThatDoNothingSaySo) {
  EXPECT_TRUE(Read({"--max-wals=3", "--feature-gates=PriorityRequest=true,LeaseCheckpoint=true"})
                  .lease_checkpoint);
  EXPECT_THAT(warnings_, ElementsAre(HasSubstr("PriorityRequest does nothing"),
                                     HasSubstr("--max-wals does nothing")));
}

TEST_F(Flags, ReadRetentionByMode) {
  EXPECT_EQ(Read({"--auto-compaction-retention=2"}).auto_compaction_period, 2h);
  EXPECT_EQ(Read({"--auto-compaction-retention=1m30s"}).auto_compaction_period, 90s);
  EXPECT_EQ(Read({"--auto-compaction-retention=2", "--auto-compaction-mode=revision"})
                .auto_compaction_revisions,
            2);
}

TEST_F(Flags, ThatCannotBeReadAreNamed) {
  for (const char* flag :
       {"--no-such", "--name", "--snapshot-count=-1", "--pre-vote=maybe", "--election-timeout=1s",
        "--listen-peer-urls=localhost:1", "--initial-cluster=a",
        "--initial-cluster=a=,b=http://b:1", "--initial-cluster=a=http://a:1,b=http://a:1",
        "--feature-gates=Nope=true", "--grpc-keepalive-timeout=5", "--log-level=loud",
        "--initial-cluster-state=old", "--initial-cluster=\xff=http://a:1",
        "--advertise-client-urls=http://\xff:1", "--initial-cluster=a=unix:\xff",
        "--listen-client-urls=ftp://127.0.0.1:1"}) {
    const absl::Status status = Refusal({flag});
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << flag;
    EXPECT_THAT(Text(status), HasSubstr(std::string(flag, std::strcspn(flag, "="))));
  }
}

TEST_F(Flags, ThatMakeNoSenseAreNamed) {
  for (const char* flag : {"stray", "--election-timeout=499", "--election-timeout=50001",
                           "--heartbeat-interval=0", "--listen-client-urls=http://127.0.0.1:1",
                           "--frontends=0", "--auto-compaction-retention=soon", "--name=\xff",
                           "--batch-delay-max=21ms", "--store-memory-bytes=1000"}) {
    const absl::Status status = Refusal({flag});
    EXPECT_TRUE(absl::IsFailedPrecondition(status)) << flag;
    EXPECT_THAT(Text(status), HasSubstr(std::string(flag, std::strcspn(flag, "="))));
  }
}

TEST_F(Flags, InitialClusterMustHoldThisMember) {
  EXPECT_OK(
      CheckInitialCluster(Read({"--name=a", "--initial-advertise-peer-urls=http://a:2,http://a:1",
                                "--initial-cluster=a=http://a:1, b=http://b:1, a=http://a:2"})));
  EXPECT_THAT(Text(CheckInitialCluster(Read({"--initial-cluster=b=http://b:1"}))),
              HasSubstr("couldn't find local name"));
  EXPECT_THAT(Text(CheckInitialCluster(Read({"--initial-cluster=default=http://b:1"}))),
              HasSubstr("http://localhost:2380"));
}

class Directories : public Flags {
 protected:
  absl::Status Claim(const std::string& name, const std::string& data, const std::string& wal) {
    const Config config = Read({"--name", name, "--data-dir", Path(data), "--wal-dir", Path(wal),
                                "--initial-advertise-peer-urls=http://" + name + ":1"});
    DataDir dir(config);
    const absl::Status status = dir.Inspect();
    return status.ok() ? dir.Prepare() : status;
  }
  std::string Path(const std::string& name) const { return root_.path() + "/" + name; }

  test::TempDir root_;
};

TEST_F(Directories, AreTiedToTheNameAndToEachOther) {
  ASSERT_OK(Claim("a", "a/data/", "a/log"));
  ASSERT_OK(Claim("b", "b/data", "b/data"));
  std::ofstream(Path("a/log/1.seg")) << "x";
  EXPECT_OK(Claim("a", "a/data", "a/log"));
  EXPECT_THAT(Text(Claim("b", "a/data", "a/log")), HasSubstr("belongs to another member, \"a\""));
  EXPECT_THAT(Text(Claim("b", "b/data", "a/log")), HasSubstr("belongs to another member, \"a\""));
  EXPECT_THAT(Text(Claim("a", "a/data", "unmounted")), HasSubstr("--wal-dir"));
  EXPECT_THAT(Text(Claim("a", "unmounted", "a/log")), HasSubstr("not mounted"));
  EXPECT_FALSE(std::filesystem::exists(Path("unmounted")));
}

TEST_F(Directories, OfANewerOrDamagedLayoutAreRefused) {
  ASSERT_OK(Claim("a", "data", "log"));
  std::ofstream(Path("data/member/bulkhead.json")) << R"({"version":2})";
  EXPECT_THAT(Text(Claim("a", "data", "log")), HasSubstr("newer"));
  std::ofstream(Path("data/member/bulkhead.json")) << "{";
  EXPECT_THAT(Text(Claim("a", "data", "log")), HasSubstr("bulkhead.json\" is damaged"));
}

TEST(StandardStreams, ThatAreClosedCannotBeTakenByAFile) {
  const pid_t child = fork();
  if (child == 0) {
    close(STDIN_FILENO);
    close(STDERR_FILENO);
    FillClosedStandardStreams();
    _exit(open("/", O_RDONLY | O_CLOEXEC) > STDERR_FILENO && write(STDERR_FILENO, "x", 1) == 1 ? 0
                                                                                               : 1);
  }
  int wait_status = -1;
  waitpid(child, &wait_status, 0);
  EXPECT_EQ(wait_status, 0);
}

TEST(Backoff, DoublesToALimitAndForgetsAfterALongRun) {
  Backoff backoff;
  EXPECT_EQ(backoff.After(1ms), 25ms);
  EXPECT_EQ(backoff.After(1ms), 50ms);
  for (int i = 0; i < 100; ++i) backoff.After(1ms);
  EXPECT_EQ(backoff.After(1ms), 3s);
  EXPECT_EQ(backoff.After(1min), 0ms);
  EXPECT_EQ(backoff.After(1ms), 25ms);
}

int ChecksUntilHung(ipc::Component component, Activity activity, uint64_t ticks_per_check = 0) {
  HangDetector detector;
  for (int check = 1; check < 100; ++check) {
    activity.main_thread_ticks += ticks_per_check;
    if (detector.OnSilence(component, activity)) return check;
  }
  return 0;
}

TEST(HangDetector, ExcusesOnlyWaitingForADiskAndTheStoresLongSteps) {
  using enum ipc::Component;
  for (const ipc::Component component : {kRaft, kWal, kApply, kApi}) {
    const int unless_slow = component == kWal || component == kApply ? 0 : 5;
    EXPECT_EQ(ChecksUntilHung(component, {}), 5);
    EXPECT_EQ(ChecksUntilHung(component, {.stopped = true, .held = true, .occupied = true}), 5);
    EXPECT_EQ(ChecksUntilHung(component, {.held = true}), 0);
    EXPECT_EQ(ChecksUntilHung(component, {.occupied = true}), unless_slow);
    EXPECT_EQ(ChecksUntilHung(component, {}, 1), unless_slow);
  }
}

TEST(Activity, TellsADeadlockedProcessFromAStoppedOneAndFromARunningOne) {
  EXPECT_TRUE(ReadActivity(getpid()).occupied);
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    std::promise<void> never;
    never.get_future().wait();
    _exit(0);
  }
  while (ReadActivity(child).occupied) std::this_thread::yield();
  EXPECT_FALSE(ReadActivity(child).stopped);
  kill(child, SIGSTOP);
  waitpid(child, nullptr, WUNTRACED);
  EXPECT_TRUE(ReadActivity(child).stopped);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST(LogLine, KeepsUsersTextInsideOneString) {
  const log::Record record{
      log::Level::kWarn, 1'000'001, "a/b.cc:1", "hello", {{"name", "\"\n\xff"}, {"count", -3}}};
  const std::string fields = R"("component":"api","name":"\"\n)"
                             "\xef\xbf\xbd"
                             R"(","count":-3})";
  EXPECT_EQ(
      FormatLogLine("api", record, true),
      R"({"level":"warn","ts":"1970-01-01T00:00:01.000001Z","caller":"a/b.cc:1","msg":"hello",)" +
          fields);
  EXPECT_EQ(FormatLogLine("api", record, false),
            "1970-01-01T00:00:01.000001Z\twarn\ta/b.cc:1\thello\t{" + fields);
}

}  // namespace
}  // namespace bulkhead::supervisor
