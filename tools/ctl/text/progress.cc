#include "tools/ctl/text/progress.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>
#include <iostream>
#include <utility>

namespace bulkhead::ctl {
namespace {

constexpr Duration kTerminalPause = std::chrono::milliseconds(200);
constexpr Duration kLinePause = std::chrono::seconds(5);

}  // namespace

std::string HumanBytes(uint64_t bytes) {
  constexpr std::array<const char*, 7> kUnits = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
  auto amount = static_cast<double>(bytes);
  size_t unit = 0;
  for (; amount >= 1000; ++unit) amount /= 1000;
  amount = std::round(amount * 10) / 10;
  return absl::StrFormat("%.*f %s", amount < 10 && unit > 0 ? 1 : 0, amount, kUnits[unit]);
}

ProgressMeter::ProgressMeter(Duration silence)
    : on_terminal_(isatty(STDERR_FILENO) == 1),
      first_(std::chrono::steady_clock::now() + silence),
      next_(on_terminal_ ? first_ : first_ + kLinePause) {}

void ProgressMeter::Show(const char* stage, uint64_t done, uint64_t total) {
  const TimePoint now = std::chrono::steady_clock::now();
  const bool finished = done >= total;
  if (now < (finished ? first_ : next_)) return;
  next_ = now + (on_terminal_ ? kTerminalPause : kLinePause);
  const double percent =
      finished ? 100 : std::floor(100 * static_cast<double>(done) / static_cast<double>(total));
  std::cerr << absl::StrFormat("%s%s: %s of %s (%.0f%%)", on_terminal_ ? "\r\x1b[K" : "", stage,
                               HumanBytes(done), HumanBytes(total), percent);
  in_line_ = true;
  if (finished || !on_terminal_) EndLine();
}

void ProgressMeter::EndLine() {
  if (std::exchange(in_line_, false)) std::cerr << '\n';
}

offline::Listener ProgressMeter::Listener() {
  return {[this](const offline::Progress& progress) {
            Show(progress.stage.c_str(), progress.done, progress.total);
          },
          [this](const std::string& warning) {
            EndLine();
            std::cerr << "Warning: " << warning << '\n';
          }};
}

}  // namespace bulkhead::ctl
