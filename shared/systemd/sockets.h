#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "shared/base/time.h"

// systemd's two datagram protocols, which it keeps stable so that a program need not link to it:
// see sd_notify(3) and its "Native Journal Protocol".
namespace bulkhead::systemd {

// Sends lines such as READY=1 to the service manager, if there is one.
void Notify(std::string_view assignments);

// How long the service manager waits for WATCHDOG=1 from this process. Zero if it does not.
Duration WatchdogTimeout();

// Names and values. A name has only capitals, digits and underscores.
using JournalFields = std::vector<std::pair<std::string, std::string>>;

// Fails if there is no journal, or if the entry is too large for a datagram.
bool SendToJournal(const JournalFields& fields);

}  // namespace bulkhead::systemd
