// The writer against a model, under random messages and crashes. Whatever happens, the log that it
// reports is the result of some prefix of the messages, and that prefix includes all that it has
// ever acknowledged or reported.

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "shared/api/text.h"
#include "tests/support/forgetful_disk/forgetful_disk.h"
#include "tests/support/support.h"
#include "tests/unit/wal/rig.h"

namespace bulkhead::wal {
namespace {

using Fault = test::ForgetfulDisk::Fault;

struct ModelEntry {
  bool operator==(const ModelEntry&) const = default;

  uint64_t index;
  uint64_t term;
  ipc::EntryKind kind;
  std::string payload;
};

struct Model {
  std::string Encode() const {
    ipcpb::LogState all = state;
    uint64_t term = 0;
    for (const ModelEntry& entry : entries) {
      if (std::exchange(term, entry.term) != entry.term) {
        auto* start = all.add_term_starts();
        start->set_index(entry.index);
        start->set_term(entry.term);
      }
      if (entry.kind != ipc::EntryKind::kMembership) continue;
      auto* out = all.add_membership_entries();
      out->set_index(entry.index);
      out->set_term(entry.term);
      out->set_payload(entry.payload);
    }
    return all.SerializeAsString();
  }

  ipcpb::LogState state;  // Without its repeated fields.
  std::vector<ModelEntry> entries;
};

class Scenario {
 public:
  // A segment of several blocks has parts that hold zeros even when it is recycled.
  explicit Scenario(uint64_t seed)
      : random_(seed), disk_(seed), segment_bytes_max_(seed % 2 == 0 ? 2048 : 8192) {}

  test::ForgetfulDisk& disk() { return disk_; }
  uint64_t Below(uint64_t bound) { return random_() % bound; }

  // One process, which lives until it fails or has taken `steps` steps.
  void Live(int steps) {
    Rig rig(disk_, {.seed = random_(),
                    .segment_bytes_min = 512,
                    .segment_bytes_max = segment_bytes_max_,
                    .batch_bytes_max = 1500});
    if (rig.failure.ok()) CheckReport(rig);
    for (int i = 0; i < steps && rig.failure.ok() && !testing::Test::HasFailure(); ++i) Step(rig);
    if (rig.failure.ok() && Below(4) == 0) {
      rig.failure = rig.log->Seal();
      if (rig.failure.ok()) AllIsDurable();
    }
    ASSERT_FALSE(absl::IsDataLoss(rig.failure)) << rig.failure;
    ASSERT_TRUE(rig.failure.ok() || disk_.has_failed()) << rig.failure;
  }

  // What may happen between one process and the next.
  void Interlude() {
    disk_.Heal();
    const uint64_t choice = Below(5);
    if (choice < 2) disk_.LosePower();
    if (choice == 2) disk_.EvictCache();
  }

 private:
  void Step(Rig& rig) {
    const uint64_t choice = Below(100);
    if (choice < 45) return Append(rig);
    if (choice < 50) return SaveHardState(rig);
    if (choice < 52) return SaveIdentity(rig);
    if (choice < 58) return SaveMark(rig);
    if (choice < 78) return Sync(rig);
    if (choice < 83) return ReadSome(rig);
    if (choice < 98) return rig.background.RunOne();
    rig.AttachNewRaft();
    if (!rig.failure.ok()) return;
    AllIsDurable();
    CheckReport(rig);
  }

  std::string Payload() {
    std::string bytes(Below(30) == 0 ? Below(5000) : Below(150), '\0');
    // Zeros are what a lost sector reads as.
    if (Below(8) != 0) std::generate(bytes.begin(), bytes.end(), std::ref(random_));
    return bytes;
  }

  Model& NextModel() { return possible_.emplace_back(Model(possible_.back())); }
  void AllIsDurable() { possible_.erase(possible_.begin(), possible_.end() - 1); }

  void Append(Rig& rig) {
    Model& model = NextModel();
    if (Below(12) == 0) {
      model.entries.resize(Below(model.entries.size() + 1));
      ++term_;
    }
    const ModelEntry entry{model.state.mark_index() + model.entries.size() + 1, term_,
                           Below(8) == 0 ? ipc::EntryKind::kMembership : ipc::EntryKind::kNormal,
                           Payload()};
    model.entries.push_back(entry);
    model.state.set_last_index(entry.index);
    rig.Send(ipc::Entry{entry.index, entry.term, entry.kind}, entry.payload);
  }

  void SaveHardState(Rig& rig) {
    ipcpb::LogState& state = NextModel().state;
    state.set_term(++term_);
    state.set_vote(random_());
    state.set_commit(Below(state.last_index() + 1));
    rig.Send(ipc::SaveHardState{state.term(), state.vote(), state.commit()});
  }

  void SaveIdentity(Rig& rig) {
    ipcpb::LogState& state = NextModel().state;
    state.set_identity(Payload());
    rig.Send(ipc::SaveIdentity{}, state.identity());
  }

  void SaveMark(Rig& rig) {
    Model& model = NextModel();
    ipcpb::LogState& state = model.state;
    const bool reset = model.entries.empty() || Below(6) == 0;
    if (reset) {
      state.set_mark_index(Below(state.last_index() + 10) + 1);
      state.set_mark_term(++term_);
      state.set_last_index(state.mark_index());
      model.entries.clear();
    } else {
      const auto marked = model.entries.begin() + static_cast<int>(Below(model.entries.size()));
      state.set_mark_index(marked->index);
      state.set_mark_term(marked->term);
      model.entries.erase(model.entries.begin(), marked + 1);
    }
    state.set_mark_payload(Payload());
    rig.Send(ipc::SaveMark{state.mark_index(), state.mark_term(), reset ? 1U : 0U},
             state.mark_payload());
  }

  void Sync(Rig& rig) {
    rig.Send(ipc::Sync{++sequence_});
    rig.EndTurn();
    ASSERT_EQ(rig.port.sent.size(), rig.failure.ok() ? 1 : 0);
    if (!rig.failure.ok()) return;
    const Model& model = possible_.back();
    const auto synced = rig.port.sent[0].View().As<ipc::Synced>();
    EXPECT_EQ(synced.sequence, sequence_);
    EXPECT_EQ(synced.last_index, model.state.last_index());
    EXPECT_EQ(synced.last_term,
              model.entries.empty() ? model.state.mark_term() : model.entries.back().term);
    rig.port.sent.clear();
    AllIsDurable();
  }

  static std::vector<ModelEntry> Read(Rig& rig, uint64_t first, uint64_t last) {
    rig.Send(ipc::ReadLog{.first = first, .last = last, .bytes_max = UINT64_MAX});
    std::vector<ModelEntry> entries;
    for (const auto& sent : std::exchange(rig.port.sent, {})) {
      if (sent.type != ipc::Type::kEntry) continue;
      const auto entry = sent.View().As<ipc::Entry>();
      entries.push_back({entry.index, entry.term, entry.kind, sent.payload});
    }
    return entries;
  }

  void ReadSome(Rig& rig) {
    const std::vector<ModelEntry>& entries = possible_.back().entries;
    if (entries.empty()) return;
    const auto first = entries.begin() + static_cast<int>(Below(entries.size()));
    const auto last = first + static_cast<int>(Below(entries.end() - first));
    const std::vector<ModelEntry> read = Read(rig, first->index, last->index);
    EXPECT_TRUE(!rig.failure.ok() || read == std::vector(first, last + 1));
  }

  void CheckReport(Rig& rig) {
    const std::string state = rig.state.SerializeAsString();
    const std::vector<ModelEntry> entries = Read(rig, rig.state.mark_index() + 1, UINT64_MAX);
    const auto match = std::find_if(possible_.begin(), possible_.end(), [&](const Model& model) {
      return model.entries == entries && model.Encode() == state;
    });
    ASSERT_TRUE(match != possible_.end()) << "no prefix gives " << OneLine(rig.state);
    possible_ = {Model(*match)};
  }

  std::mt19937_64 random_;
  test::ForgetfulDisk disk_;
  const uint64_t segment_bytes_max_;
  // The last state known to be durable, and the state after each message since.
  std::deque<Model> possible_{1};
  uint64_t term_ = 1;
  uint64_t sequence_ = 0;
};

TEST(WalCrashTest, KeepsAnAcknowledgedPrefixThroughRandomFaults) {
  for (const uint64_t seed : test::Seeds(150)) {
    SCOPED_TRACE("BULKHEAD_SEED=" + std::to_string(seed));
    Scenario scenario(seed);
    for (int life = 0; life < 25 && !HasFailure(); ++life) {
      // The small bound makes faults fall in recovery, often several times in a row.
      const uint64_t operations = scenario.Below(scenario.Below(2) == 0 ? 16 : 120);
      scenario.disk().FailAfter(operations,
                                scenario.Below(2) == 0 ? Fault::kCrash : Fault::kIoError);
      scenario.Live(static_cast<int>(scenario.Below(200)));
      scenario.Interlude();
    }
    scenario.Live(0);
    if (HasFailure()) return;
  }
}

// Returns false once `operation` lies beyond the end of the scenario.
bool FailAt(uint64_t seed, uint64_t operation, Fault fault, bool restart_before_power_cut) {
  SCOPED_TRACE(testing::Message() << "BULKHEAD_SEED=" << seed << ", operation " << operation);
  Scenario scenario(seed);
  scenario.Live(40);
  scenario.disk().FailAfter(operation, fault);
  scenario.Live(150);
  const bool failed = scenario.disk().has_failed();
  scenario.disk().Heal();
  if (restart_before_power_cut) scenario.Live(0);
  scenario.disk().LosePower();
  scenario.Live(20);
  scenario.disk().LosePower();
  scenario.Live(0);
  return failed && !testing::Test::HasFailure();
}

TEST(WalCrashTest, SurvivesAFaultAtEveryOperation) {
  for (const uint64_t seed : test::Seeds(2)) {
    for (const Fault fault : {Fault::kCrash, Fault::kIoError}) {
      for (const bool restart_before_power_cut : {false, true}) {
        uint64_t operation = 0;
        while (FailAt(seed, operation, fault, restart_before_power_cut)) ++operation;
        ASSERT_GT(operation, 30);
      }
    }
  }
}

}  // namespace
}  // namespace bulkhead::wal
