#include "supervisor/upgrade/compatibility.h"

#include <absl/strings/str_cat.h>

#include "shared/base/quote.h"

namespace bulkhead::supervisor {

absl::Status CheckCompatible(const control::Build& running, const control::Build& next) {
  if (next.program != running.program) {
    return absl::FailedPreconditionError(absl::StrCat("it is the program for ", Quote(next.program),
                                                      ", not for ", Quote(running.program)));
  }
  for (const auto& [name, version] : running.formats) {
    const auto found = next.formats.find(name);
    if (found != next.formats.end() && found->second == version) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "it is incompatible: its ", name, " is ",
        found == next.formats.end() ? "missing" : absl::StrCat(found->second),
        " and the running one's is ", version, ", so it needs a restart of the member"));
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::supervisor
