#include "tests/e2e/harness/write_load.h"

#include <gtest/gtest.h>

namespace bulkhead::e2e {
namespace {

constexpr int kClientsPerMember = 2;
constexpr uint64_t kPutsForProgress = 30;
constexpr std::chrono::seconds kPutTimeout{2};
constexpr std::chrono::milliseconds kPauseAfterError{10};

}  // namespace

WriteLoad::WriteLoad(Cluster& cluster, std::chrono::milliseconds pause)
    : cluster_(cluster), pause_(pause), counts_(cluster.members().size()) {
  for (size_t member = 0; member < counts_.size(); ++member) {
    for (int i = 0; i < kClientsPerMember; ++i) {
      threads_.emplace_back(&WriteLoad::Write, this, member,
                            cluster[member].client_port().Address(),
                            "load/" + std::to_string(threads_.size()) + "/");
    }
  }
}

void WriteLoad::Write(size_t member, const std::string& address, const std::string& prefix) {
  Client client(address, {.timeout = kPutTimeout});
  for (uint64_t number = 0; !stopping_; ++number) {
    std::this_thread::sleep_for(pause_);
    const std::string key = prefix + std::to_string(number);
    const absl::StatusOr<int64_t> revision = client.Set(key, "value of " + key);
    if (!revision.ok()) {
      std::this_thread::sleep_for(kPauseAfterError);
      continue;
    }
    const std::lock_guard lock(mutex_);
    acknowledged_[key] = *revision;
    ++counts_[member];
  }
}

void WriteLoad::WaitForProgress() {
  const std::vector<uint64_t> before(counts_.begin(), counts_.end());
  for (size_t member = 0; member < counts_.size(); ++member) {
    if (!cluster_[member].Running()) continue;
    WaitFor("puts through " + cluster_[member].name(),
            [&] { return counts_[member] >= before[member] + kPutsForProgress; });
  }
}

void WriteLoad::Stop() {
  stopping_ = true;
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
}

void WriteLoad::StopAndVerify() {
  Stop();
  ASSERT_FALSE(acknowledged_.empty());
  cluster_.ExpectSameData();
  for (Member& member : cluster_.members()) {
    if (!member.Running()) continue;
    SCOPED_TRACE(member.name());
    const pb::RangeResponse all = member.client().Range(kKeys).value();
    std::map<std::string, int64_t> held;
    for (const mvccpb::KeyValue& kv : all.kvs()) {
      ASSERT_EQ(kv.version(), 1) << kv.key() << " was applied more than once";
      ASSERT_EQ(kv.value(), "value of " + kv.key());
      held[kv.key()] = kv.mod_revision();
    }
    for (const auto& [key, revision] : acknowledged_) {
      ASSERT_EQ(held[key], revision) << key << " was lost or moved";
    }
  }
}

}  // namespace bulkhead::e2e
