#include "tests/sim/cluster.h"

#include <absl/strings/str_cat.h>

#include <cstdlib>
#include <iostream>

#include "shared/api/ids.h"
#include "shared/base/log.h"

namespace bulkhead::sim {
namespace {

std::string NameOf(size_t number) { return absl::StrCat("m", number); }
std::string UrlOf(size_t number) { return absl::StrCat("http://m", number, ".invalid:1"); }

Config ConfigFor(Config config, size_t number) {
  config.name = NameOf(number);
  config.initial_advertise_peer_urls = {UrlOf(number)};
  return config;
}

// The members' logs are shown only when one seed is replayed.
void ShowLogs(const Simulator& simulator) {
  const bool replaying = std::getenv("BULKHEAD_SEED") != nullptr;
  log::SetSink(replaying ? log::Level::kDebug : log::Level::kFatal,
               [&simulator, start = simulator.now()](const log::Record& record) {
                 std::cerr << (simulator.now() - start) / std::chrono::milliseconds(1)
                           << " ms: " << record.message;
                 for (const log::Field& field : record.fields) {
                   std::cerr << ' ' << field.key << '=' << field.value;
                 }
                 std::cerr << '\n';
               });
}

}  // namespace

Cluster::Cluster(uint64_t seed, size_t founders, Config base)
    : simulator_(seed), checker_(simulator_), base_(std::move(base)) {
  ShowLogs(simulator_);
  for (size_t i = 0; i < founders; ++i) base_.initial_cluster[NameOf(i)] = {UrlOf(i)};
  for (size_t i = 0; i < founders; ++i) machines_.emplace_back(*this, ConfigFor(base_, i));
}

Cluster::~Cluster() {
  // The daemons go first, while the ports that they hold are still there.
  for (Machine& machine : machines_) machine.Kill();
  log::SetSink(log::Level::kWarn, nullptr);
}

Machine* Cluster::Find(const std::string& url) {
  for (Machine& machine : machines_) {
    if (machine.url() == url) return &machine;
  }
  return nullptr;
}

Machine* Cluster::Leader() {
  Machine* leader = nullptr;
  for (Machine& machine : machines_) {
    if (machine.leads() && (leader == nullptr || machine.role().term > leader->role().term)) {
      leader = &machine;
    }
  }
  return leader;
}

Machine& Cluster::AddMachine() {
  Machine& machine = machines_.emplace_back(*this, ConfigFor(base_, machines_.size()));
  machine.config.join_existing = true;
  return machine;
}

void Cluster::ListMembersFor(Machine& machine) {
  machine.config.initial_cluster = {{machine.config.name, {machine.url()}}};
  for (const logpb::Member& member : checker_.membership().proto().members()) {
    const Machine& other = *Find(member.peer_urls(0));
    machine.config.initial_cluster[other.config.name] = {other.url()};
  }
}

ipcpb::Admin Cluster::Change(logpb::MembershipChange::Kind kind, const Machine& machine,
                             bool is_learner) const {
  ipcpb::Admin admin;
  auto& change = *admin.mutable_change_membership();
  change.set_kind(kind);
  change.mutable_member()->set_id(IdOf(machine));
  change.mutable_member()->add_peer_urls(machine.url());
  change.mutable_member()->set_is_learner(is_learner);
  for (const Machine& each : machines_) change.add_started_ids(IdOf(each));
  return admin;
}

Id Cluster::IdOf(const Machine& machine) const {
  return bulkhead::MemberId({machine.url()}, base_.initial_cluster_token);
}

void Cluster::RunFor(Duration duration) {
  RunUntil([] { return false; }, duration);
}

bool Cluster::RunUntil(const std::function<bool()>& done, Duration limit) {
  const TimePoint end = simulator_.now() + limit;
  while (checker_.violation().empty()) {
    if (done()) return true;
    if (!simulator_.RunNext(end)) break;
  }
  return false;
}

}  // namespace bulkhead::sim
