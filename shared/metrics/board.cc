#include "shared/metrics/board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <numeric>
#include <tuple>

#include "shared/metrics/names.h"
#include "shared/metrics/slow.h"

namespace bulkhead::metrics {
namespace {

// Changes with the layout of a seat or a table.
constexpr std::string_view kMagic = "bulkhead-metrics-1";
constexpr size_t kSeatsMax = 256;
constexpr size_t kRingsMax = 160;
// A multiple of any page size. The board's first block of this size is no seat: it holds only the
// magic and the lasting bytes.
constexpr size_t kSeatBytes = 512 << 10;
constexpr size_t kLastingOffset = 64;
constexpr auto kRelaxed = std::memory_order_relaxed;

using Name = std::array<char, 16>;

struct Seat {
  struct Ring {
    std::atomic<uint64_t> peer_session;
    std::atomic<uint64_t> sent;
    std::atomic<uint64_t> taken;
  };

  std::span<char> table() { return {reinterpret_cast<char*>(this + 1), kSeatBytes - sizeof *this}; }

  // Null if there is none to that process.
  const Ring* RingTo(uint64_t peer) const {
    for (const Ring& ring : rings) {
      if (ring.peer_session == 0) break;
      if (ring.peer_session == peer) return &ring;
    }
    return nullptr;
  }

  Name component;  // Set once.
  std::atomic<pid_t> pid;
  std::atomic<uint64_t> session;
  std::atomic<int64_t> joined_at;  // Times are the steady clock's, which processes share.
  std::atomic<int64_t> pinged_at;
  std::atomic<int64_t> ping_delay;
  // The CPU time of the seat's earlier processes, and the highest total that a reader has seen.
  // Readers update `cpu_seen`, since a process that is killed cannot.
  Cell cpu_before;
  Cell cpu_seen;
  std::array<Ring, kRingsMax> rings;
};

struct Membership {
  Fd board;
  // Opened afresh, so that the lock is ours alone, and no closing of another descriptor drops it.
  Fd lock;
  Seat* own = nullptr;
  std::vector<Seat*> seats;  // Those mapped so far.
};

Membership& State() {
  static Membership state;
  return state;
}

int64_t NowNanos() { return Duration(Clock::now().time_since_epoch()).count(); }

off_t OffsetOf(size_t index) { return static_cast<off_t>((index + 1) * kSeatBytes); }

flock LockOn(size_t index, int16_t type = F_WRLCK) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = OffsetOf(index), .l_len = 1};
}

const std::vector<Seat*>& MapSeats() {
  Membership& state = State();
  struct stat facts {};
  if (!state.board.valid() || fstat(state.board.get(), &facts) != 0) return state.seats;
  while (state.seats.size() < kSeatsMax && OffsetOf(state.seats.size() + 1) <= facts.st_size) {
    void* const memory = mmap(nullptr, kSeatBytes, PROT_READ | PROT_WRITE, MAP_SHARED,
                              state.board.get(), OffsetOf(state.seats.size()));
    if (memory == MAP_FAILED) break;
    state.seats.push_back(static_cast<Seat*>(memory));
  }
  return state.seats;
}

// Whether the seat is unused or `component`'s.
bool Suits(int board, size_t index, const Name& component) {
  Name name{};
  return pread(board, name.data(), name.size(), OffsetOf(index)) <= 0 || name == Name{} ||
         name == component;
}

absl::StatusOr<size_t> LockSeat(int board, const Name& component) {
  for (size_t index = 0; index < kSeatsMax; ++index) {
    flock lock = LockOn(index);
    if (!Suits(board, index, component) || fcntl(board, F_OFD_SETLK, &lock) != 0) continue;
    if (!Suits(board, index, component)) {
      lock = LockOn(index, F_UNLCK);
      fcntl(board, F_OFD_SETLK, &lock);
      continue;
    }
    // Unlike ftruncate, this cannot cut off a seat that another process has just added.
    if (fallocate(board, 0, OffsetOf(index + 1) - 1, 1) != 0) return ErrnoError("fallocate");
    return index;
  }
  return absl::ResourceExhaustedError("every seat is taken");
}

// 0 if the seat is empty.
pid_t Occupant(size_t index) {
  const Membership& state = State();
  flock lock = LockOn(index);
  const bool held = fcntl(state.board.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  return held ? state.seats[index]->pid.load() : 0;
}

std::string ComponentOf(const Seat& seat) {
  return {seat.component.data(), strnlen(seat.component.data(), seat.component.size())};
}

ProcessReading ReadProcess(size_t index, Seat& seat) {
  // Read this first. Later it may already include the CPU time of the process that we are about to
  // read.
  const double cpu_before = seat.cpu_before;
  ProcessReading process{.component = ComponentOf(seat), .pid = Occupant(index)};
  if (process.pid != 0) {
    process.usage = ReadUsage(process.pid).value_or(Usage{});
    const int64_t pinged_at = seat.pinged_at;
    process.heartbeat_delay =
        Duration(std::max(seat.ping_delay.load(), pinged_at == 0 ? 0 : NowNanos() - pinged_at));
  }
  const double cpu = cpu_before + process.usage.cpu_seconds;
  double seen = seat.cpu_seen;
  while (seen < cpu && !seat.cpu_seen.compare_exchange_weak(seen, cpu)) {
  }
  process.seat_cpu_seconds = std::max(seen, cpu);
  return process;
}

void ReadRings(const std::vector<Seat*>& seats, std::vector<ProcessReading>& processes) {
  for (size_t to = 0; to < seats.size(); ++to) {
    for (size_t from = 0; from < seats.size() && processes[to].pid != 0; ++from) {
      const Seat::Ring* const out = seats[from]->RingTo(seats[to]->session);
      if (processes[from].pid == 0 || out == nullptr) continue;
      const uint64_t sent = out->sent;
      const Seat::Ring* const in = seats[to]->RingTo(seats[from]->session);
      const uint64_t taken = in == nullptr ? 0 : in->taken.load();
      processes[to].waiting_bytes.emplace_back(processes[from].component,
                                               sent - std::min(sent, taken));
    }
  }
}

}  // namespace

absl::StatusOr<Fd> CreateBoard() {
  Fd board(memfd_create("bulkhead-metrics", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!board.valid() || pwrite(board.get(), kMagic.data(), kMagic.size(), 0) < 0 ||
      fcntl(board.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    return ErrnoError("cannot make the memory for metrics");
  }
  return board;
}

bool IsBoard(int fd) {
  // Check the seal first, so that no file on a disk is ever read.
  const int seals = fcntl(fd, F_GET_SEALS);
  std::array<char, kMagic.size()> magic{};
  return seals > 0 && (seals & F_SEAL_SHRINK) != 0 &&
         pread(fd, magic.data(), magic.size(), 0) > 0 &&
         std::string_view(magic.data(), magic.size()) == kMagic;
}

absl::Status JoinBoard(int board, std::string_view component, uint64_t session) {
  EnableTiming();
  Name name{};
  component.copy(name.data(), name.size());
  Membership& state = State();
  state.board = Fd(fcntl(board, F_DUPFD_CLOEXEC, 0));
  state.lock = Fd(open(("/proc/self/fd/" + std::to_string(board)).c_str(), O_RDWR | O_CLOEXEC));
  if (!state.board.valid() || !state.lock.valid()) return ErrnoError("cannot open the board");
  const absl::StatusOr<size_t> index = LockSeat(state.lock.get(), name);
  if (!index.ok()) return index.status();
  if (*index >= MapSeats().size()) return ErrnoError("mmap");
  Seat& seat = *(state.own = state.seats[*index]);
  if (seat.pid != getpid()) seat.cpu_before = seat.cpu_seen.load();  // An exec keeps the CPU time.
  seat.component = name;
  seat.session = session;
  seat.joined_at = NowNanos();
  seat.pinged_at = seat.ping_delay = 0;
  seat.rings[0].peer_session = 0;
  MoveTo(seat.table());
  seat.pid = getpid();
  return absl::OkStatus();
}

void* MapLastingMemory() {
  if (State().own == nullptr) return nullptr;
  void* const memory = mmap(nullptr, kLastingOffset + kLastingBytes, PROT_READ | PROT_WRITE,
                            MAP_SHARED, State().board.get(), 0);
  return memory == MAP_FAILED ? nullptr : static_cast<char*>(memory) + kLastingOffset;
}

void NoteRing(size_t index, const RingTotals& totals) {
  Seat* const own = State().own;
  if (own == nullptr || index >= kRingsMax) return;
  Seat::Ring& ring = own->rings[index];
  ring.sent.store(totals.sent, kRelaxed);
  ring.taken.store(totals.taken, kRelaxed);
  ring.peer_session.store(totals.peer_session, kRelaxed);
}

void NotePingSent(uint64_t session) {
  for (Seat* const seat : MapSeats()) {
    if (seat->session == session && seat->pinged_at == 0) seat->pinged_at = NowNanos();
  }
}

void NotePingReceived() {
  Seat* const own = State().own;
  if (own == nullptr || own->pinged_at == 0) return;
  own->ping_delay = NowNanos() - own->pinged_at;
  own->pinged_at = 0;
}

double Reading::Value(std::string_view name) const {
  const auto found = values.find(name);
  if (found == values.end()) return 0;
  double sum = 0;
  for (const auto& [labels, cells] : found->second.series) sum += cells.front();
  return sum;
}

double Reading::Count(std::string_view name) const {
  const auto found = values.find(name);
  if (found == values.end()) return 0;
  double count = 0;
  for (const auto& [labels, cells] : found->second.series) {
    count = std::accumulate(cells.begin() + 1, cells.end(), count);
  }
  return count;
}

double Reading::ApplyLag() const {
  return std::max(0.0, Value(names::kCommitted) - Value(names::kApplied));
}

Reading ReadMember() {
  Reading reading;
  if (State().own == nullptr) {
    ReadTable(OwnTable(), /*running=*/true, reading.values);
    const Usage usage = ReadUsage(getpid()).value_or(Usage{});
    reading.processes = {{.pid = getpid(), .usage = usage, .seat_cpu_seconds = usage.cpu_seconds}};
    return reading;
  }
  const std::vector<Seat*>& seats = MapSeats();
  // Read running processes first, and then the most recent, because ReadTable prefers the values
  // that it sees first.
  std::vector<std::tuple<bool, int64_t, Seat*>> order;
  for (size_t index = 0; index < seats.size(); ++index) {
    reading.processes.push_back(ReadProcess(index, *seats[index]));
    order.emplace_back(reading.processes.back().pid != 0, seats[index]->joined_at, seats[index]);
  }
  std::sort(order.rbegin(), order.rend());
  for (const auto& [running, joined_at, seat] : order) {
    ReadTable(seat->table(), running, reading.values);
  }
  ReadRings(seats, reading.processes);
  std::erase_if(reading.processes, [](const auto& process) { return process.component.empty(); });
  return reading;
}

}  // namespace bulkhead::metrics
