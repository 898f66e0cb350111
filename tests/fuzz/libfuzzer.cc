// Makes a libFuzzer program of the one target that it is linked with. --seeds=DIRECTORY first
// writes the target's seeds there.

#include <fstream>
#include <span>

#include "shared/base/check.h"
#include "shared/base/log.h"
#include "tests/fuzz/fuzz.h"

using bulkhead::fuzz::Targets;

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  constexpr std::string_view kFlag = "--seeds=";
  CHECK(Targets().size() == 1);
  bulkhead::log::SetSink(bulkhead::log::Level::kFatal, [](const bulkhead::log::Record&) {});
  for (const std::string_view argument : std::span(*argv, *argc)) {
    if (!argument.starts_with(kFlag)) continue;
    const std::string prefix = std::string(argument.substr(kFlag.size())) + "/seed-";
    int count = 0;
    for (const std::string& seed : Targets()[0]->seeds()) {
      CHECK(std::ofstream(prefix + std::to_string(++count), std::ios::binary) << seed);
    }
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  Targets()[0]->run({reinterpret_cast<const char*>(bytes), size});
  return 0;
}
