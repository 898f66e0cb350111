#include "shared/base/backtrace.h"

#include <absl/strings/escaping.h>
#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

namespace bulkhead {
namespace {

constexpr size_t kFramesMax = 48;
constexpr int kOwnFrames = 2;  // The handler's, and the kernel's way back from it.
constexpr size_t kBuildIdBytesMax = 32;
static_assert(2 * kBuildIdBytesMax + 1 + kFramesMax * sizeof "0x0123456789abcdef" <=
              kBacktraceBytesMax);

// Found in advance, since the handler may not ask the loader.
struct {
  uintptr_t base = 0;
  uintptr_t end = 0;
  std::array<char, 2 * kBuildIdBytesMax + 1> build_id{};
  void (*report)(std::string_view) = nullptr;
} program;

void FindBuildId(std::span<const char> notes, size_t alignment) {
  const auto padded = [&](size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = padded(sizeof note + note.n_namesz);
    if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz <= kBuildIdBytesMax) {
      const std::string hex = absl::BytesToHexString({notes.data() + start, note.n_descsz});
      std::ranges::copy(hex, program.build_id.begin());
    }
    notes = notes.subspan(std::min(notes.size(), start + padded(note.n_descsz)));
  }
}

// The first object is the program itself.
int FindProgram(dl_phdr_info* object, size_t /*size*/, void* /*data*/) {
  program.base = object->dlpi_addr;
  for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    const uintptr_t start = program.base + segment.p_vaddr;
    if (segment.p_type == PT_LOAD)
      program.end = std::max<uintptr_t>(program.end, start + segment.p_memsz);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers.
    const auto* bytes = reinterpret_cast<const char*>(start);
    if (segment.p_type == PT_NOTE)
      FindBuildId({bytes, segment.p_memsz}, std::max<size_t>(segment.p_align, 4));
  }
  return 1;
}

void Handle(int number) {
  std::array<void*, kFramesMax> frames{};
  const int count = backtrace(frames.data(), frames.size());
  std::array<char, kBacktraceBytesMax> text{};
  char* end = stpcpy(stpcpy(text.data(), program.build_id.data()), ":");
  for (int i = kOwnFrames; i < count; ++i) {
    // A return address can belong to the line after its call.
    const uintptr_t address = reinterpret_cast<uintptr_t>(frames[i]) - (i > kOwnFrames ? 1 : 0);
    if (address < program.base || address >= program.end) continue;
    end = std::to_chars(stpcpy(end, " 0x"), text.end(), address - program.base, 16).ptr;
  }
  program.report({text.data(), end});
  (void)raise(number);  // It is pending until we return, and then has its default action.
}

}  // namespace

void OnCrash(void (*report)(std::string_view backtrace)) {
  program.report = report;
  dl_iterate_phdr(FindProgram, nullptr);
  void* frame = nullptr;
  backtrace(&frame, 1);  // The first call loads the unwinder, which allocates.
  // For when the main thread has run out of stack.
  static std::array<char, 64 << 10> spare_stack;
  const stack_t stack{.ss_sp = spare_stack.data(), .ss_size = spare_stack.size()};
  for (const int number : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP}) {
    struct sigaction action {};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;  // A sanitizer's says more.
    if (number == SIGSEGV) sigaltstack(&stack, nullptr);
    action.sa_handler = Handle;
    action.sa_flags = static_cast<int>(SA_ONSTACK | SA_RESETHAND);
    sigaction(number, &action, nullptr);
  }
}

}  // namespace bulkhead
