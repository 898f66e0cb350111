#include "tests/sim/simulator.h"

#include <string>

namespace bulkhead::sim {

void Simulator::At(TimePoint when, std::function<void()> event) {
  events_.emplace(std::max(when, now_), std::move(event));
}

bool Simulator::RunNext(TimePoint limit) {
  if (events_.empty() || events_.begin()->first > limit) {
    now_ = std::max(now_, limit);
    return false;
  }
  const auto event = events_.extract(events_.begin());
  now_ = event.key();
  event.mapped()();
  return true;
}

Duration Simulator::UpTo(Duration limit) {
  return Duration(static_cast<int64_t>(Below(limit.count() + 1)));
}

void Process::At(TimePoint when, std::function<void()> work) {
  simulator_.At(when, [weak = weak_from_this(), work = std::move(work)]() mutable {
    if (const auto process = weak.lock()) {
      process->waiting_.push_back(std::move(work));
      process->RunWaiting();
    }
  });
}

void Process::Pause(bool paused) {
  paused_ = paused;
  After({}, [] {});
}

void Process::RunWaiting() {
  while (!paused_ && !waiting_.empty()) {
    const std::function<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    work();
  }
}

class Rings::End : public ipc::Port, public std::enable_shared_from_this<End> {
 public:
  End(Simulator& simulator, const std::shared_ptr<Process>& from,
      const std::shared_ptr<Process>& to)
      : simulator_(simulator), sender_(from->self()), receiver_(to->self()), from_(from), to_(to) {}

  size_t Backlog() const override { return queued_bytes_ - std::min(queued_bytes_, kRingBytes); }

  void PauseReceiving(bool paused) override {
    if (const auto other = other_.lock()) {
      other->held_ = paused;
      other->Ring();
    }
  }

  void Open(const std::shared_ptr<End>& other) {
    other_ = other;
    from_.lock()->After(
        {}, [self = shared_from_this()] { self->from_.lock()->OnAttach(self->receiver_, *self); });
  }

  void Close() {
    open_ = false;
    if (const auto from = from_.lock()) {
      from->After({},
                  [self = shared_from_this()] { self->from_.lock()->OnDetach(self->receiver_); });
    }
  }

 private:
  static constexpr size_t kRingBytes = 1 << 20;
  static constexpr Duration kLatencyMax = std::chrono::microseconds(200);

  struct Frame {
    ipc::Type type{};
    std::string header;
    std::string payload;
  };

  void Write(ipc::Type type, std::string_view header,
             std::initializer_list<std::string_view> payload, bool /*wake*/) override {
    frames_.push_back({type, std::string(header), {}});
    for (const std::string_view part : payload) frames_.back().payload.append(part);
    queued_bytes_ += frames_.back().payload.size();
    Ring();
  }

  void Ring() {
    if (const auto to = to_.lock()) {
      to->After(simulator_.UpTo(kLatencyMax), [self = shared_from_this()] { self->Deliver(); });
    }
  }

  // One frame for each ring of the bell, so that a crash can fall between any two.
  void Deliver() {
    if (!open_ || held_ || frames_.empty()) return;
    const Frame frame = std::move(frames_.front());
    frames_.pop_front();
    queued_bytes_ -= frame.payload.size();
    to_.lock()->OnMessage(sender_, {frame.type, frame.header, frame.payload});
    if (!frames_.empty() && sender_.component == ipc::Component::kApi) Ring();
  }

  Simulator& simulator_;
  const ipc::Peer sender_;
  const ipc::Peer receiver_;
  const std::weak_ptr<Process> from_;
  const std::weak_ptr<Process> to_;
  std::weak_ptr<End> other_;
  std::deque<Frame> frames_;
  size_t queued_bytes_ = 0;
  bool open_ = true;
  bool held_ = false;
};

Rings::Rings(Simulator& simulator, const std::shared_ptr<Process>& a,
             const std::shared_ptr<Process>& b)
    : from_a_(std::make_shared<End>(simulator, a, b)),
      from_b_(std::make_shared<End>(simulator, b, a)) {
  from_a_->Open(from_b_);
  from_b_->Open(from_a_);
}

Rings::~Rings() {
  from_a_->Close();
  from_b_->Close();
}

}  // namespace bulkhead::sim
