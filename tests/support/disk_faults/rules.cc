#include "tests/support/disk_faults/rules.h"

#include <sys/prctl.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <fstream>
#include <iostream>
#include <mutex>
#include <sstream>
#include <thread>
#include <vector>

#include "tests/support/disk_faults/layout.h"

namespace bulkhead::disk_faults {
namespace {

constexpr std::chrono::milliseconds kPollInterval{5};

void Touch(const std::string& path) { const std::ofstream file(path); }

std::string ReadRules(const std::string& control) {
  std::ostringstream text;
  text << std::ifstream(control + kRulesFile).rdbuf();
  return text.str();
}

std::vector<std::string> EffectsOn(const std::string& rules, std::string_view operation,
                                   const std::string& path) {
  std::vector<std::string> effects;
  std::istringstream lines(rules);
  for (std::string which, effect, prefix;
       std::getline(lines >> which >> effect >> std::ws, prefix);) {
    if (path.starts_with(prefix) &&
        (which == operation || (which == "any" && operation != "read"))) {
      effects.push_back(effect);
    }
  }
  return effects;
}

// How many calls, with this one, have been counted since the rules changed.
int CountCall(const std::string& rules) {
  static std::mutex mutex;
  static size_t counted_for = 0;
  static int calls = 0;
  const std::lock_guard lock(mutex);
  const size_t version = std::hash<std::string>()(rules);
  calls = version == counted_for ? calls + 1 : 1;
  counted_for = version;
  return calls;
}

// Returns the rules once they let the call go on.
std::string WaitWhileHung(const std::string& control, std::string_view operation,
                          const std::string& path) {
  for (;; std::this_thread::sleep_for(kPollInterval)) {
    if (access((control + kOffFile).c_str(), F_OK) == 0) continue;
    std::string rules = ReadRules(control);
    std::vector<std::string> effects = EffectsOn(rules, operation, path);
    if (std::erase(effects, "hang") == 0) return rules;
    Touch(control + kHitFile);
  }
}

}  // namespace

int ObeyRules(const std::string& control, std::string_view operation, const std::string& path) {
  const std::string rules = WaitWhileHung(control, operation, path);
  for (const std::string& effect : EffectsOn(rules, operation, path)) {
    const auto number = [&] { return std::stoi(effect.substr(effect.find('=') + 1)); };
    if (effect.starts_with("cut=")) {
      if (CountCall(rules) >= number()) Touch(control + kOffFile);
      continue;
    }
    Touch(control + kHitFile);
    if (effect == "ENOSPC") return ENOSPC;
    if (effect == "EIO") return EIO;
    if (effect.starts_with("delay=")) {
      std::this_thread::sleep_for(std::chrono::milliseconds(number()));
      continue;
    }
    if (effect != "crash") std::cerr << "disk faults: there is no effect called " << effect << '\n';
    prctl(PR_SET_DUMPABLE, 0);
    std::abort();
  }
  return 0;
}

}  // namespace bulkhead::disk_faults
