#include "tests/sim/process.h"

#include <deque>
#include <string>
#include <utility>

namespace bulkhead::sim {
namespace {

constexpr Duration kWakeDelayMax = std::chrono::microseconds(200);

}  // namespace

// One process's end of a pair of rings, with the frames that it has sent. The first `published` can
// be read, the first `in_ring` have found room, and the rest are the backlog.
class Process::End : public ipc::Port {
 public:
  struct Frame {
    ipc::Message View() const {
      const std::string_view all = bytes;
      return {type, all.substr(0, header_size), all.substr(header_size)};
    }

    ipc::Type type{};
    size_t header_size = 0;
    std::string bytes;
  };

  End(Process& owner, const RingShape& shape) : owner(owner), shape(shape) {}

  size_t Backlog() const override { return backlog_bytes * shape.magnification; }

  void PauseReceiving(bool pause) override {
    if (std::exchange(paused, pause) && !pause) owner.Wake();
  }

  void MoveBacklog() {
    for (; in_ring < frames.size(); ++in_ring) {
      const size_t size = frames[in_ring].bytes.size() + 1;
      if (in_ring > 0 && ring_bytes + size > shape.bytes) return;
      ring_bytes += size;
      backlog_bytes -= size;
    }
  }

  Frame Take() {
    Frame frame = std::move(frames.front());
    frames.pop_front();
    ring_bytes -= frame.bytes.size() + 1;
    --published;
    --in_ring;
    return frame;
  }

  Process& owner;
  const RingShape& shape;
  End* other = nullptr;
  std::deque<Frame> frames;
  size_t published = 0;
  size_t in_ring = 0;
  size_t ring_bytes = 0;
  size_t backlog_bytes = 0;
  bool ring_bell = false;
  bool paused = false;

 private:
  void Write(ipc::Type type, std::string_view header,
             std::initializer_list<std::string_view> payload, bool wake) override {
    frames.push_back({type, header.size(), std::string(header)});
    Frame& frame = frames.back();
    for (const std::string_view part : payload) frame.bytes.append(part);
    owner.simulator_.Trace(frame.bytes);
    owner.OnSending(frame.View());
    const bool had_room = backlog_bytes == 0;
    backlog_bytes += frame.bytes.size() + 1;
    if (had_room) MoveBacklog();
    if (had_room && backlog_bytes > 0) owner.simulator_.Count("ring full");
    ring_bell |= wake || backlog_bytes > 0;
  }
};

Process::Process(Simulator& simulator, ipc::Component component)
    : simulator_(simulator), self_{component, simulator.Random() | 1} {}

Process::~Process() = default;

void Process::Link(Process& a, Process& b, const RingShape& shape) {
  End* from_a = a.ends_.emplace_back(std::make_unique<End>(a, shape)).get();
  End* from_b = b.ends_.emplace_back(std::make_unique<End>(b, shape)).get();
  from_a->other = from_b;
  from_b->other = from_a;
  for (End* end : {from_a, from_b}) {
    end->owner.Post([end] {
      end->owner.attached_.push_back(end);
      end->owner.endpoint().OnAttach(end->other->owner.self_, *end);
    });
  }
}

void Process::Post(std::function<void()> work) {
  if (!alive_) return;
  posted_.push_back(std::move(work));
  Wake();
}

void Process::After(Duration delay, std::function<void()> work) {
  simulator_.After(delay, [this, work = std::move(work)]() mutable { Post(std::move(work)); });
}

void Process::Pause(bool paused) {
  if (std::exchange(paused_, paused) && !paused) Wake();
}

void Process::Kill() {
  OnKilled();
  alive_ = false;
  posted_.clear();
  running_.clear();
  for (const auto& end : ends_) {
    if (end->published > 0 && simulator_.Chance(0.5)) {
      end->published = simulator_.Below(end->published);
      simulator_.Count("frames lost in a crash");
    }
    End* survivor = end->other;
    survivor->owner.Post([survivor] {
      survivor->owner.Drain(*survivor);
      survivor->owner.endpoint().OnDetach(survivor->other->owner.self_);
      std::erase(survivor->owner.attached_, survivor);
    });
  }
}

void Process::Wake() {
  if (!alive_ || std::exchange(turn_scheduled_, true)) return;
  simulator_.After(simulator_.UpTo(kWakeDelayMax), [this] {
    turn_scheduled_ = false;
    Turn();
  });
}

void Process::WakeAt(TimePoint when) {
  if (when >= alarm_) return;
  alarm_ = when;
  simulator_.At(when + simulator_.UpTo(kWakeDelayMax), [this, when] {
    if (when != alarm_) return;
    alarm_ = TimePoint::max();
    Turn();
  });
}

void Process::StayBusyFor(Duration duration) {
  busy_ = true;
  simulator_.After(duration, [this] {
    busy_ = false;
    Turn();
  });
}

void Process::Turn() {
  if (alive_ && !paused_ && !busy_) TakeTurn();
}

void Process::Receive() {
  running_.swap(posted_);
  for (const auto& work : running_) work();
  running_.clear();
  for (End* end : attached_) {
    if (end->backlog_bytes > 0) {
      end->MoveBacklog();
      end->ring_bell |= end->in_ring > end->published;
    }
    Drain(*end);
  }
}

void Process::Drain(End& end) {
  End& source = *end.other;
  while (!end.paused && !busy_ && source.published > 0) {
    const End::Frame frame = source.Take();
    if (source.backlog_bytes > 0) source.owner.Wake();
    OnReceiving(frame.View());
    endpoint().OnMessage(source.owner.self_, frame.View());
  }
}

void Process::Publish() {
  for (End* end : attached_) {
    end->published = end->in_ring;
    if (std::exchange(end->ring_bell, false)) end->other->owner.Wake();
  }
}

ipc::Port* Process::PortTo(ipc::Component component) const {
  for (End* end : attached_) {
    if (end->other->owner.self_.component == component) return end;
  }
  return nullptr;
}

}  // namespace bulkhead::sim
