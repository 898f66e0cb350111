#pragma once

#include <cstddef>
#include <string_view>

namespace bulkhead {

inline constexpr size_t kBacktraceBytesMax = 1024;

// Has `report` called from the signal handler of a crash, which then takes its course. So `report`
// may not allocate or lock. It gets the program's build id, a colon, and the places in the program
// that the crashing thread had reached, innermost first, as addr2line takes them.
void OnCrash(void (*report)(std::string_view backtrace));

}  // namespace bulkhead
