#include "tests/e2e/harness/faulty_cluster.h"

#include <cstring>
#include <random>

namespace bulkhead::e2e {

FaultyCluster::FaultyCluster(size_t size, const Words& flags, Launch launch)
    : Cluster(size, flags, kNotStarted) {
  for (Member& member : members()) {
    disks_.try_emplace(&member, member.home() + "/faults", member.DataDir());
    const Words launcher = disk(member).Launcher();
    member.words().insert(member.words().begin(), launcher.begin(), launcher.end());
  }
  if (launch == kStarted) Start();
}

void FaultyCluster::CutPower(const std::vector<Member*>& victims, uint64_t seed) {
  for (Member* member : victims) disk(*member).SwitchOff();
  for (Member* member : victims) member->process().KillAll();
  std::mt19937_64 random(seed);
  for (Member* member : victims) disk(*member).LoseUnsynced(random());
}

size_t CountLogged(const Member& member, const std::string& message) {
  const std::string log = member.Log();
  const std::string wanted = R"("msg":")" + message + '"';
  size_t count = 0;
  for (size_t at = 0; (at = log.find(wanted, at)) != std::string::npos; ++at) ++count;
  return count;
}

void WaitUntilLogged(const Member& member, const std::string& message, size_t count) {
  WaitFor(member.name() + " to log: " + message,
          [&] { return CountLogged(member, message) >= count; });
}

int64_t SetUntilAcknowledged(const Member& member, const std::string& key,
                             const std::string& value) {
  Client client(member.client_port().Address(), {.timeout = kPatience / 8});
  absl::StatusOr<int64_t> revision;
  WaitFor("a put through " + member.name(),
          [&] { return (revision = client.Set(key, value)).ok(); });
  return *revision;
}

absl::Status Defragment(Client& client) {
  return client.CallRaw("/etcdserverpb.Maintenance/Defragment", "");
}

std::string RandomBytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes(size + sizeof(uint64_t), '\0');
  for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(size);
  return bytes;
}

}  // namespace bulkhead::e2e
