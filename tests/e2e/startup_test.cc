#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/e2e/harness/cluster.h"

namespace bulkhead::e2e {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Key;
using testing::Not;

// A hash of the contents of everything under `root`, by path.
std::map<std::string, size_t> Tree(const std::string& root) {
  std::map<std::string, size_t> tree;
  for (const auto& entry : fs::recursive_directory_iterator(root)) {
    tree[entry.path()] =
        entry.is_regular_file() ? std::hash<std::string>()(ReadFile(entry.path())) : 0;
  }
  return tree;
}

void WriteFile(const fs::path& path, const std::string& bytes) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
}

TEST(StartupTest, FlagsTakeTheirValuesAsSeparateWordsToo) {
  Cluster cluster(3,
                  {"--initial-cluster-state=new", "--initial-cluster-token=separate",
                   "--heartbeat-interval=150", "--election-timeout=2000", "--snapshot-count=500"},
                  Cluster::kNotStarted);
  for (Member& member : cluster.members()) {
    const Words joined = std::exchange(member.words(), {ServerProgram()});
    for (auto flag = joined.begin() + 1; flag != joined.end(); ++flag) {
      const size_t equals = flag->find('=');
      member.AddFlags({flag->substr(0, equals), flag->substr(equals + 1)});
    }
  }
  cluster.Start();
  EXPECT_EQ(cluster[0].client().MemberList().value().members_size(), 3);
  EXPECT_EQ(cluster[1].client().LeaseGrant(1).value().ttl(), 3) << "1.5 election timeouts";
}

TEST(StartupTest, RunsEachDaemonAndLogsJsonEvenThroughASymlinkNamedEtcd) {
  Cluster cluster(1, {}, Cluster::kNotStarted);
  Member& member = cluster[0];
  member.words()[0] = member.home() + "/etcd";
  fs::create_symlink(ServerProgram(), member.words()[0]);
  cluster.Start();
  ASSERT_OK(member.client().Set("k", "v"));
  for (const char* daemon : {"bulkhead-raft", "bulkhead-wal", "bulkhead-apply", "bulkhead-api"}) {
    EXPECT_THAT(member.process().Children(), Contains(Key(daemon)));
  }
  member.Stop();
  EXPECT_THAT(member.Logged("ready to serve client requests", "level"), Contains("info"));
  EXPECT_THAT(member.Log(), Not(ContainsRegex(R"re("level":"(error|fatal)")re")));
}

TEST(StartupTest, NeedsNoFlags) {
  Member member("default");
  // The default ports are used only where nothing else can be listening.
  member.StartAs({.words = {ServerProgram()}, .directory = member.home(), .own_network = true});
  try {
    member.WaitUntilReady();
  } catch (const std::runtime_error&) {
    if (member.Running() || member.process().Wait() != Process::kNoNamespace) throw;
    GTEST_SKIP() << "this machine does not allow a network namespace";
  }
  const auto etcdctl = [&member](Words words) {
    words.insert(words.begin(), {"etcdctl", "--dial-timeout=30s", "--command-timeout=30s"});
    Process process({.words = words, .network_of = member.process().pid()});
    EXPECT_EQ(process.Wait(), "exit 0");
    return process.Output();
  };
  EXPECT_EQ(etcdctl({"put", "k", "v"}), "OK\n");
  EXPECT_EQ(etcdctl({"member", "list"}),
            "8e9e05c52164694d, started, default, http://localhost:2380, http://localhost:2379, "
            "false\n");
  EXPECT_TRUE(fs::exists(member.home() + "/default.etcd/member"));
}

class OneMemberTest : public testing::Test {
 protected:
  // Leaves a stopped member that holds one key.
  void Use() {
    cluster_.Start();
    member_.client().Set("k", "precious").value();
    member_.Stop();
  }

  void ExpectToWorkAgain() {
    cluster_.Start();
    EXPECT_EQ(member_.client().Get("k"), "precious");
  }

  // Starts the member with more flags, expects it to end so, and returns what it said.
  std::string Refusal(const Words& flags = {}, const std::string& ending = "exit 1") {
    Words words = member_.words();
    words.insert(words.end(), flags.begin(), flags.end());
    member_.StartAs({.words = words});
    EXPECT_EQ(member_.process().Wait(), ending);
    EXPECT_THAT(member_.Log(), Not(HasSubstr("ready to serve")));
    return member_.Log();
  }

  std::string HarmlessRefusal(const Words& flags = {}, const std::string& ending = "exit 1") {
    const auto before = Tree(member_.home());
    std::string said = Refusal(flags, ending);
    EXPECT_EQ(Tree(member_.home()), before);
    return said;
  }

  Cluster cluster_{1, {}, Cluster::kNotStarted};
  Member& member_ = cluster_[0];
};

TEST_F(OneMemberTest, KeepsItsLogInWalDirAndRefusesToStartWithoutIt) {
  const std::string wal_dir = member_.home() + "/wal";
  member_.AddFlags({"--wal-dir=" + wal_dir});
  Use();
  EXPECT_THAT(Tree(wal_dir), Contains(Key(testing::EndsWith(".seg"))));
  EXPECT_THAT(Tree(member_.DataDir()), Not(Contains(Key(testing::EndsWith(".seg")))));

  fs::rename(wal_dir, wal_dir + ".away");
  EXPECT_THAT(HarmlessRefusal(), HasSubstr(wal_dir));
  fs::create_directory(wal_dir);  // As a mount point would be.
  EXPECT_THAT(HarmlessRefusal(), HasSubstr(wal_dir));
  fs::rename(wal_dir + ".away", wal_dir);
  ExpectToWorkAgain();
}

TEST_F(OneMemberTest, RefusesAUsedStoreWhoseSegmentsAreAllGone) {
  Use();
  const std::string segment = member_.WalDir() + "/0000000000000001.seg";
  const std::string bytes = ReadFile(segment);
  ASSERT_TRUE(fs::remove(segment));
  EXPECT_THAT(Refusal(), ContainsRegex("fatal.*wal-dir"));
  WriteFile(segment, bytes);
  ExpectToWorkAgain();
}

TEST_F(OneMemberTest, RefusesADamagedLog) {
  Use();
  const std::string segment = member_.WalDir() + "/0000000000000001.seg";
  const std::string bytes = ReadFile(segment);
  WriteFile(segment, std::string(bytes).replace(bytes.find("precious"), 1, "P"));
  const auto before = Tree(member_.WalDir());
  EXPECT_THAT(Refusal(), AllOf(HasSubstr("damaged"), HasSubstr(segment + " at offset ")));
  EXPECT_EQ(Tree(member_.WalDir()), before);
  WriteFile(segment, bytes);
  ExpectToWorkAgain();
}

TEST_F(OneMemberTest, RefusesBadFlags) {
  EXPECT_THAT(HarmlessRefusal({"--no-such-flag"}, "exit 2"), HasSubstr("no-such-flag"));
  EXPECT_THAT(HarmlessRefusal({"--snapshot-count=many"}, "exit 2"),
              AllOf(HasSubstr("snapshot-count"), HasSubstr("many")));
  EXPECT_THAT(HarmlessRefusal({"--name"}, "exit 2"), HasSubstr("name"));
  EXPECT_THAT(HarmlessRefusal({"--heartbeat-interval=900"}), HasSubstr("election-timeout"));
  EXPECT_THAT(HarmlessRefusal({"--name=stranger"}), HasSubstr("stranger"));
}

TEST_F(OneMemberTest, RefusesAPortInUse) {
  for (const Port* port : {&member_.client_port(), &member_.peer_port()}) {
    const Fd taken = Listen(*port);
    ASSERT_TRUE(taken.valid());
    EXPECT_THAT(HarmlessRefusal(),
                AllOf(HasSubstr(port->Address()), HasSubstr("address already in use")));
  }
}

TEST_F(OneMemberTest, RefusesALockedDataDirectory) {
  cluster_.Start();
  ASSERT_OK(member_.client().Set("k", "v"));
  Member twin(member_.name());
  twin.AddFlags({"--data-dir=" + member_.DataDir()});
  twin.Start();
  EXPECT_EQ(twin.process().Wait(), "exit 1");
  EXPECT_THAT(twin.Log(), AllOf(HasSubstr(member_.DataDir()), HasSubstr("locked")));

  // A new daemon shows that the control sockets are intact too.
  member_.KillDaemon("bulkhead-wal");
  EXPECT_EQ(member_.client().Set("k", "v").value(), 3);
}

TEST_F(OneMemberTest, RefusesAnotherMembersDataDirectory) {
  Use();
  EXPECT_THAT(HarmlessRefusal({"--name=other", "--initial-advertise-peer-urls=http://127.0.0.1:1"}),
              AllOf(HasSubstr("another member"), HasSubstr("m0")));
  ExpectToWorkAgain();
}

TEST_F(OneMemberTest, RefusesEtcdsFiles) {
  for (const char* file :
       {"/member/snap/db", "/member/wal/0000000000000000-0000000000000000.wal"}) {
    WriteFile(member_.DataDir() + file, "etcd wrote this");
    EXPECT_THAT(HarmlessRefusal(), AllOf(HasSubstr("etcd's files"), HasSubstr(file)));
    fs::remove_all(member_.DataDir());
  }
}

}  // namespace
}  // namespace bulkhead::e2e
