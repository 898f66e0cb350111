#include "shared/ring/channel.h"

#include <absl/strings/str_cat.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <boost/interprocess/mapped_region.hpp>
#include <cstring>

#include "shared/base/check.h"
#include "shared/base/status.h"

namespace bulkhead::ring {
namespace {

namespace bip = boost::interprocess;

struct Side {
  Cursors outgoing;
  alignas(kCacheLineBytes) std::atomic<uint32_t> sleeping;
  std::atomic<uint32_t> wants_room;
};

// A new memfd is all zeros, which is the right start for everything but the version.
struct Layout {
  uint32_t version;
  std::array<Side, 2> sides;
  std::array<std::array<char, kRingBytes>, 2> data;
  std::array<std::array<char, kAreaBytes>, 2> areas;
};

// A frame's tag: the message's type, the size of its header, and three flags.
constexpr uint32_t kHeaderSizeShift = 16;
constexpr uint32_t kHeaderSizeMax = 0xff;
constexpr uint32_t kMoreChunks = 1U << 24;
constexpr uint32_t kNonZero = 1U << 25;
constexpr uint32_t kInArea = 1U << 26;  // The frame holds an Extent.

struct Extent {
  uint32_t offset;
  uint32_t size;
};

// Messages share the area only up to here, since what is sent next waits behind them all.
constexpr size_t kSharedAreaBytes = 1 << 20;

// What bip::mapped_region asks of a file.
struct Mappable {
  bip::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
  int fd;
};

}  // namespace

struct Channel::Mapping {
  Layout* operator->() const { return static_cast<Layout*>(region.get_address()); }
  bip::mapped_region region;
};

absl::StatusOr<ChannelFiles> ChannelFiles::Create() {
  ChannelFiles files;
  files.memory = Fd(memfd_create("bulkhead-ring", MFD_CLOEXEC));
  const uint32_t version = ipc::kProtocolVersion;
  if (!files.memory.valid() || ftruncate(files.memory.get(), sizeof(Layout)) != 0 ||
      pwrite(files.memory.get(), &version, sizeof version, 0) != sizeof version) {
    return ErrnoError("cannot make a ring");
  }
  for (Fd& bell : files.bells) {
    bell = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!bell.valid()) return ErrnoError("cannot make an eventfd");
  }
  return files;
}

absl::StatusOr<std::unique_ptr<Channel>> Channel::Open(EventLoop& loop, ChannelFiles files,
                                                       size_t side, Callbacks callbacks) {
  CHECK(side < 2);
  auto mapping = std::make_unique<Mapping>();
  try {
    mapping->region = bip::mapped_region(Mappable{files.memory.get()}, bip::read_write);
  } catch (const bip::interprocess_exception& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot map a ring: ", error.what()));
  }
  if (mapping->region.get_size() != sizeof(Layout) ||
      (*mapping)->version != ipc::kProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("the ring is not of protocol version ", ipc::kProtocolVersion));
  }
  return std::unique_ptr<Channel>(
      new Channel(loop, std::move(mapping), std::move(files), side, std::move(callbacks)));
}

Channel::Channel(EventLoop& loop, std::unique_ptr<Mapping> mapping, ChannelFiles files, size_t side,
                 Callbacks callbacks)
    : loop_(loop),
      mapping_(std::move(mapping)),
      bells_(std::move(files.bells)),
      side_(side),
      callbacks_(std::move(callbacks)),
      writer_((*mapping_)->sides[side].outgoing, (*mapping_)->data[side]),
      reader_((*mapping_)->sides[1 - side].outgoing, (*mapping_)->data[1 - side]) {
  // Edge-triggered, every ring of the bell wakes us and its counter never needs reading.
  loop_.Watch(bells_[side_].get(), EPOLLIN | EPOLLET, this);
  loop_.AddPoller(this);
}

Channel::~Channel() {
  loop_.RemovePoller(this);
  loop_.Unwatch(bells_[side_].get());
}

void Channel::Write(ipc::Type type, std::string_view header,
                    std::initializer_list<std::string_view> payload, bool wake) {
  CHECK(header.size() <= kHeaderSizeMax);
  if (callbacks_.on_send) {
    callbacks_.on_send({type, header, payload.size() > 0 ? *payload.begin() : std::string_view()});
  }
  const uint32_t tag = kNonZero | header.size() << kHeaderSizeShift | static_cast<uint32_t>(type);
  size_t left = header.size();
  for (const std::string_view part : payload) left += part.size();
  wake_peer_ |= wake;

  const size_t chunk_bytes = left <= kAreaBytes ? left : writer_.frame_bytes_max();
  std::string_view source = header;
  const std::string_view* next_source = payload.begin();
  do {
    size_t size = std::min(left, chunk_bytes);
    left -= size;
    const uint32_t chunk_tag = left > 0 ? tag | kMoreChunks : tag;
    char* out = backlog_.empty() ? Reserve(chunk_tag, size) : nullptr;
    if (out == nullptr) {
      backlog_.push_back({chunk_tag, std::string(size, '\0')});
      backlog_bytes_ += sizeof(Waiting) + size;
      out = backlog_.back().bytes.data();
      wake_peer_ = true;
    }
    while (size > 0) {
      while (source.empty()) source = *next_source++;
      const size_t copied = source.copy(out, size);
      source.remove_prefix(copied);
      out += copied;
      size -= copied;
    }
  } while (left > 0);
}

bool Channel::Fits(size_t size) {
  if (size <= writer_.frame_bytes_max()) return writer_.Fits(size);
  if (writer_.IsReleased(area_free_at_)) area_used_ = 0;
  return (area_used_ == 0 || area_used_ + size <= kSharedAreaBytes) && writer_.Fits(sizeof(Extent));
}

char* Channel::Reserve(uint32_t tag, size_t size) {
  if (size <= writer_.frame_bytes_max()) return writer_.Reserve(tag, size);
  if (!Fits(size)) return nullptr;
  const Extent extent{static_cast<uint32_t>(area_used_), static_cast<uint32_t>(size)};
  std::memcpy(writer_.Reserve(tag | kInArea, sizeof extent), &extent, sizeof extent);
  area_used_ += size;
  area_free_at_ = writer_.position();
  return &(*mapping_)->areas[side_][extent.offset];
}

void Channel::MoveBacklog() {
  while (!backlog_.empty()) {
    const Waiting& frame = backlog_.front();
    char* out = Reserve(frame.tag, frame.bytes.size());
    if (out == nullptr) return;
    frame.bytes.copy(out, frame.bytes.size());
    backlog_bytes_ -= sizeof(Waiting) + frame.bytes.size();
    backlog_.pop_front();
    wake_peer_ = true;
  }
}

void Channel::Poll() {
  MoveBacklog();
  if (damaged_ || paused_ || !reader_.Refresh()) return;
  if (const absl::Status status = Receive(); !status.ok()) {
    damaged_ = true;
    callbacks_.on_damage(status);
  }
}

absl::Status Channel::Receive() {
  while (!paused_) {
    const auto frame = reader_.Next();
    if (!frame.ok()) return frame.status();
    if (!frame->has_value()) break;
    RETURN_IF_ERROR(Deliver(**frame));
  }
  return absl::OkStatus();
}

absl::Status Channel::Deliver(const Frame& frame) {
  std::string_view bytes = frame.bytes;
  if ((frame.tag & kInArea) != 0) {
    Extent extent{};
    if (bytes.copy(reinterpret_cast<char*>(&extent), sizeof extent) != sizeof extent ||
        uint64_t{extent.offset} + extent.size > kAreaBytes) {
      return absl::DataLossError("a message overruns its area");
    }
    bytes = {(*mapping_)->areas[1 - side_].data() + extent.offset, extent.size};
  }
  std::string whole;
  if ((frame.tag & kMoreChunks) != 0 || !partial_.empty()) {
    if (partial_.size() > kMessageBytesMax) return absl::DataLossError("a message has no end");
    partial_.append(bytes);
    if ((frame.tag & kMoreChunks) != 0) return absl::OkStatus();
    whole.swap(partial_);
    bytes = whole;
  }
  const size_t header_size = frame.tag >> kHeaderSizeShift & kHeaderSizeMax;
  if (header_size > bytes.size())
    return absl::DataLossError("a message is shorter than its header");
  callbacks_.on_message({static_cast<ipc::Type>(frame.tag & 0xffff), bytes.substr(0, header_size),
                         bytes.substr(header_size)});
  return absl::OkStatus();
}

// Here we move a cursor and then read the flags; PrepareToSleep sets a flag and then reads the
// cursors. With a fence in each, at least one side sees the other, so no wake-up is lost.
void Channel::Flush() {
  const bool sent = writer_.Publish();
  const bool made_room = reader_.Release();
  const bool wake = std::exchange(wake_peer_, false);
  if (!sent && !made_room && !wake) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  Side& peer = (*mapping_)->sides[1 - side_];
  if (peer.sleeping.load(std::memory_order_acquire) == 0) return;
  if (!wake && !(made_room && peer.wants_room.load(std::memory_order_relaxed) != 0)) return;
  if (peer.sleeping.exchange(0) != 0) eventfd_write(bells_[1 - side_].get(), 1);
}

bool Channel::PrepareToSleep() {
  Side& self = (*mapping_)->sides[side_];
  self.wants_room.store(backlog_.empty() ? 0 : 1, std::memory_order_relaxed);
  self.sleeping.store(1, std::memory_order_release);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!backlog_.empty() && Fits(backlog_.front().bytes.size())) return false;
  return damaged_ || paused_ || !reader_.Refresh();
}

void Channel::Awake() { (*mapping_)->sides[side_].sleeping.store(0, std::memory_order_relaxed); }

}  // namespace bulkhead::ring
