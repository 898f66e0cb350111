#pragma once

#include <string>

#include "bulkhead/port.h"
#include "shared/base/fd.h"

namespace bulkhead::e2e {

using embed::Port;

// Invalid if something else is listening.
Fd Listen(const Port& port);
// Sends `bytes`, and returns all that comes back until the server closes the connection.
std::string Exchange(const Port& port, const std::string& bytes);
// The whole HTTP response.
std::string HttpGet(const Port& port, const std::string& path);

}  // namespace bulkhead::e2e
