#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "shared/base/time.h"

// The terminal, standard input and signals.
namespace bulkhead::ctl {

// How often a long wait checks whether it should end.
inline constexpr Duration kWakeInterval = std::chrono::milliseconds(100);

// Without its newline. OUT_OF_RANGE at the end of the input, where a line with no newline counts
// only if `accept_unfinished`.
absl::StatusOr<std::string> ReadLine(bool accept_unfinished = false);
absl::StatusOr<std::string> ReadAllInput();
// Whether ReadLine has something to read, or the input has ended.
bool InputIsReady();
// A terminal does not show what is typed.
absl::StatusOr<std::string> AskPassword(const std::string& prompt);

// While this lives, a terminal passes on each key at once, and does not show it.
class KeyReader {
 public:
  KeyReader();
  KeyReader(const KeyReader&) = delete;
  KeyReader& operator=(const KeyReader&) = delete;
  ~KeyReader();

  // Waits until `time`, unless `key` is pressed first. Returns whether it was.
  bool AwaitKey(char key, TimePoint time);

 private:
  const bool is_terminal_;
  bool input_open_ = is_terminal_;
};

// Of standard output. It has no limits unless that is a terminal.
struct ScreenSize {
  size_t columns = SIZE_MAX;
  size_t rows = SIZE_MAX;
};
ScreenSize Screen();

// `lead`, and then `text` with a newline. `text` is broken at spaces to fit `columns_max` and the
// terminal, if standard output is one. Its further lines are indented as far as `lead` reaches.
std::string Wrap(const std::string& lead, const std::string& text, size_t columns_max = SIZE_MAX);

// From now on SIGHUP has the effect of SIGTERM, unless it is ignored, as under nohup.
void TakeHangUpForStop();

// From now on the first SIGINT or SIGTERM only makes StopRequested true. The second kills.
void CatchStopSignals();
bool StopRequested();
// Returns false as soon as `cancelled`, which may be null, is true.
bool SleepUntil(TimePoint time, const std::function<bool()>& cancelled);

}  // namespace bulkhead::ctl
