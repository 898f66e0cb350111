#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>

#include "daemons/raft/core/core.h"

// Bare cores, with the test choosing who hears whom and when each disk syncs.
namespace bulkhead::raft {

using namespace std::chrono_literals;

struct Envelope {
  Message Open() const {
    std::string_view bytes = batch;
    Message message;
    EXPECT_TRUE(TakeFromBatch(bytes, message));
    return message;
  }

  Id from = 0;
  Id to = 0;
  std::string batch;
};

inline logpb::Membership Members(const std::vector<Id>& voters,
                                 const std::vector<Id>& learners = {}) {
  logpb::Membership membership;
  for (const Id id : voters) membership.add_members()->set_id(id);
  for (const Id id : learners) {
    logpb::Member& member = *membership.add_members();
    member.set_id(id);
    member.set_is_learner(true);
  }
  return membership;
}

inline std::string ChangeTo(const logpb::Membership& membership) {
  logpb::MembershipChange change;
  *change.mutable_result() = membership;
  return change.SerializeAsString();
}

inline Log::Contents Founded(const logpb::Membership& membership) {
  return {.term = 1,
          .snapshot_index = 1,
          .last = 1,
          .terms = {{1, 1}},
          .memberships = {{1, Membership(membership)}}};
}

struct Server : Outbox {
  Server(Id id, const logpb::Membership& membership, std::deque<Envelope>& wire)
      : wire(wire), log(Founded(membership)), core({.self = id, .seed = id}, {}, log, *this) {}

  void Send(Id to, const Message& message) override {
    wire.push_back({core.self(), to});
    AppendToBatch(wire.back().batch, message);
  }
  bool HasRoom(Id /*to*/) const override { return true; }

  // Returns whether the disk got anywhere.
  bool Turn() {
    core.Advance();
    core.Send();
    if (!log.NeedsSync()) return false;
    log.BeginSync(++sequence);
    if (disk_moves) log.OnSynced(sequence);
    return disk_moves;
  }

  void Propose(std::string_view payload, EntryKind kind = EntryKind::kNormal) {
    core.leader()->Propose(kind, payload, core.self());
  }

  std::deque<Envelope>& wire;
  Log log;
  Core core;
  uint64_t sequence = 0;
  bool disk_moves = true;
};

class CoreTest : public testing::Test {
 protected:
  void Start(const std::vector<Id>& voters, const std::vector<Id>& learners = {}) {
    const logpb::Membership membership = Members(voters, learners);
    for (const logpb::Member& member : membership.members()) {
      servers_.try_emplace(member.id(), member.id(), membership, wire_);
    }
  }

  Server& At(Id id) { return servers_.at(id); }
  bool Leads(Id id) { return At(id).core.leader() != nullptr; }
  void Deliver(const Envelope& envelope) {
    At(envelope.to).core.Step(envelope.from, envelope.Open());
  }

  // Runs until nothing more happens. What `blocks_` stops is kept in `blocked_`.
  void Settle() {
    for (bool busy = true; busy;) {
      busy = false;
      for (auto& [id, server] : servers_) busy = server.Turn() || busy;
      for (; !wire_.empty(); wire_.pop_front()) {
        busy = true;
        const Envelope envelope = wire_.front();
        if (blocks_(envelope)) {
          blocked_.push_back(envelope);
        } else {
          delivered_.push_back(envelope);
          Deliver(envelope);
        }
      }
    }
  }

  void Isolate(Id id) {
    blocks_ = [id](const Envelope& each) { return each.from == id || each.to == id; };
  }
  void Heal() {
    blocks_ = [](const Envelope& /*each*/) { return false; };
  }

  // Each server has a clock of its own, so that one can be made to time out alone.
  void Pass(Id id, Duration time) {
    At(id).core.SetTime(At(id).core.now() + time);
    Settle();
  }
  void PassForAll(Duration time) {
    for (; time > 0s; time -= 50ms) {
      for (auto& [id, server] : servers_) server.core.SetTime(server.core.now() + 50ms);
      Settle();
    }
  }

  // Everyone loses faith in the old leader, but only `id` gets as far as a poll.
  void Campaign(Id id) {
    const auto blocks = blocks_;
    blocks_ = [&](const Envelope& each) {
      return blocks(each) || (each.Open().kind == Kind::kPreVote && each.from != id);
    };
    for (auto& [other, server] : servers_) {
      if (other != id && !Leads(other)) Pass(other, 1s);
    }
    Pass(id, 20s);
    blocks_ = blocks;
  }

  void FinishSyncs(Id id) {
    At(id).disk_moves = true;
    At(id).log.OnSynced(At(id).sequence);
    Settle();
  }

  size_t Count(Kind kind) const {
    return std::count_if(delivered_.begin(), delivered_.end(),
                         [&](const Envelope& each) { return each.Open().kind == kind; });
  }

  std::map<Id, Server> servers_;
  std::deque<Envelope> wire_;
  std::vector<Envelope> delivered_;
  std::vector<Envelope> blocked_;
  std::function<bool(const Envelope&)> blocks_ = [](const Envelope& /*each*/) { return false; };
};

}  // namespace bulkhead::raft
