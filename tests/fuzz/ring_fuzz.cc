// Ring frames: what a daemon reads from memory that a crashing one may have left in any state.
// Links: ring

#include <unistd.h>

#include <array>
#include <deque>

#include "shared/base/check.h"
#include "shared/ipc/events.h"
#include "shared/ipc/messages.h"
#include "shared/ring/channel.h"
#include "tests/fuzz/fuzz.h"

namespace bulkhead::fuzz {
namespace {

enum Part : uint8_t { kRing, kChannel, kEvents, kParts };
enum Step : uint8_t { kWrite, kRead, kScribble, kMoveCursor, kSteps };

bool IsWithin(std::string_view part, std::string_view whole) {
  return part.data() >= whole.data() && part.data() + part.size() <= whole.data() + whole.size();
}

// Until it is damaged, a ring is a queue. After that its frames must still lie inside it.
class SmallRing {
 public:
  void Take(uint64_t step, Input& input) {
    if (step == kWrite) return Write(input.Piece().substr(0, writer_.frame_bytes_max()));
    if (step == kRead) return Read();
    damaged_ = true;
    if (step == kMoveCursor) return cursors_.written.store(input.Number());
    const size_t at = input.Choice(data_.size());
    input.Piece().copy(&data_[at], data_.size() - at);
  }

 private:
  void Write(std::string_view bytes) {
    char* out = writer_.Reserve(1 + bytes.size(), bytes.size());
    CHECK(out != nullptr || damaged_ || !expected_.empty());
    if (out == nullptr) return;
    bytes.copy(out, bytes.size());
    writer_.Publish();
    expected_.emplace_back(bytes);
  }

  void Read() {
    reader_.Refresh();
    for (size_t frames = 0;; ++frames) {
      CHECK(frames <= data_.size());
      const auto next = reader_.Next();
      CHECK(next.ok() || damaged_);
      const std::optional<ring::Frame> frame = next.value_or(std::nullopt);
      if (!frame) break;
      CHECK(IsWithin(frame->bytes, {data_.data(), data_.size()}));
      if (damaged_) continue;
      CHECK(frame->bytes == expected_.at(0) && frame->tag == 1 + frame->bytes.size());
      expected_.pop_front();
    }
    CHECK(damaged_ || expected_.empty());
    reader_.Release();
  }

  ring::Cursors cursors_{};
  std::vector<char> data_ = std::vector<char>(256);
  ring::Writer writer_{cursors_, data_};
  ring::Reader reader_{cursors_, data_};
  std::deque<std::string> expected_;
  bool damaged_ = false;
};

// The same for whole messages, which may go in chunks, between the two ends of a real channel.
class TwoEnds {
 public:
  TwoEnds() : files_(*ring::ChannelFiles::Create()), sender_(Open(0)), receiver_(Open(1)) {}

  void Take(uint64_t step, Input& input) {
    if (step == kWrite) return Write(input);
    if (step == kRead) return Read();
    // The cursors come first, and the sender's frames begin soon after.
    constexpr size_t kReachBytes = 2048;
    damaged_ = true;
    const auto at = static_cast<off_t>(input.Choice(kReachBytes));
    const std::string_view bytes = input.Piece().substr(0, kReachBytes);
    CHECK(pwrite(files_.memory.get(), bytes.data(), bytes.size(), at) >= 0);
  }

 private:
  static EventLoop& Loop() {
    static EventLoop loop;
    return loop;
  }

  std::unique_ptr<ring::Channel> Open(size_t side) {
    const auto copy = [](const Fd& fd) { return Fd(dup(fd.get())); };
    return *ring::Channel::Open(
        Loop(), {copy(files_.memory), {copy(files_.bells[0]), copy(files_.bells[1])}}, side,
        {[this](const ipc::Message& message) { OnMessage(message); },
         [this](const absl::Status& status) { CHECK(damaged_ && absl::IsDataLoss(status)); }});
  }

  void Write(Input& input) {
    std::string payload(input.Piece());
    const size_t padding = input.Choice(ring::kRingBytes + (ring::kRingBytes >> 2));
    if (sender_->HasRoom()) payload.append(padding, 'x');
    sender_->Send(ipc::LocalQuery{payload.size()}, {payload});
    expected_.push_back(std::move(payload));
  }

  void Read() {
    constexpr int kTurnsMax = 8;
    for (int turns = 0; turns < 2 || (!expected_.empty() && turns < kTurnsMax); ++turns) {
      Loop().Defer([] { Loop().Stop(); });
      Loop().Run();
    }
    CHECK(damaged_ || expected_.empty());
  }

  void OnMessage(const ipc::Message& message) {
    // Copied, so that a sanitizer sees every byte read.
    const std::string payload(message.payload);
    const uint64_t size = message.As<ipc::LocalQuery>().request;
    if (damaged_) return;
    CHECK(message.type == ipc::Type::kLocalQuery && size == payload.size());
    CHECK(payload == expected_.at(0));
    expected_.pop_front();
  }

  ring::ChannelFiles files_;
  std::unique_ptr<ring::Channel> sender_;
  std::unique_ptr<ring::Channel> receiver_;
  std::deque<std::string> expected_;
  bool damaged_ = false;
};

template <typename Subject>
void Drive(Input& input) {
  constexpr int kStepsMax = 64;
  Subject subject;
  for (int i = 0; i < kStepsMax && !input.empty(); ++i) subject.Take(input.Choice(kSteps), input);
  subject.Take(kRead, input);
}

void ReadEvents(std::string_view events) {
  std::string_view rest = events;
  while (const std::optional<ipc::Event> event = ipc::TakeEvent(rest)) {
    CHECK(IsWithin(event->key, events) && IsWithin(event->with_prev_kv, events));
    CHECK(IsWithin(event->plain, event->with_prev_kv) && IsWithin(rest, events));
  }
}

void Run(std::string_view bytes) {
  Input input(bytes);
  const uint64_t part = input.Choice(kParts);
  if (part == kRing) Drive<SmallRing>(input);
  if (part == kChannel) Drive<TwoEnds>(input);
  if (part == kEvents) ReadEvents(input.Piece());
}

std::vector<std::string> Seeds() {
  Script wrapping = Script().Number(kRing);
  for (size_t i = 0; i < 9; ++i) {
    wrapping.Number(kWrite).Piece(std::string(7 * i, 'w'));
    if (i % 3 == 2) wrapping.Number(kRead);
  }
  const Script small = Script().Number(kChannel).Number(kWrite).Piece("small").Number(0);
  std::string events;
  ipc::AppendEvent(events, 5, false, "key", "now", "before");
  ipc::AppendEvent(events, 6, true, "key", "gone", "");
  std::vector<std::string> seeds = {
      wrapping,
      Script(wrapping).Number(kWrite).Piece("x").Number(kScribble).Number(128).Piece("\x7f"),
      Script(wrapping).Number(kMoveCursor).Number(600),
      Script(small).Number(kRead).Number(kWrite).Piece("large").Number(ring::kRingBytes),
      Script().Number(kEvents).Piece(events)};
  // Each line of the layout: the version, the cursors and flags of each side, and the first frame.
  for (size_t at = 0; at < 8 * ring::kCacheLineBytes; at += ring::kCacheLineBytes) {
    seeds.push_back(Script(small).Number(kScribble).Number(at).Piece("\x10\x01"));
  }
  return seeds;
}

const Target kTarget("ring", Run, Seeds);

}  // namespace
}  // namespace bulkhead::fuzz
