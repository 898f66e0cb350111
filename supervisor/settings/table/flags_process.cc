#include "supervisor/settings/flag_kinds.h"

namespace bulkhead::supervisor {

std::vector<Flag> ProcessFlags() {
  return {
      Plain("frontends", "1", &Settings::frontends,
            "How many bulkhead-api processes serve clients."),
      Plain(
          "daemon-hang-timeout", "5s", &Settings::daemon_hang_timeout,
          "Restart a daemon that is hung this long. Waiting for a disk is no hang. 0 never does."),
      Plain("upgrade-timeout", "10s", &Settings::upgrade_timeout,
            "Reject a component's successor that takes this long to start, or to become ready."),
  };
}

}  // namespace bulkhead::supervisor
