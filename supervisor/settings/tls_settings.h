#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <vector>

#include "shared/tls/files.h"
#include "shared/tls/server_context.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// Checks the TLS flags and the files that they name, and creates nothing. Afterwards `auto_tls` is
// set only where a certificate must be made, and the side's paths say where.
absl::Status ResolveTls(Settings& settings, std::vector<std::string>& warnings);

const TlsConfig& TlsOf(const Settings& settings, tls::Side side);
// The URLs that a side listens on. The metrics ports belong to the clients' side.
std::vector<Url> ListenUrlsOf(const Settings& settings, tls::Side side);
// Not loaded yet, and nothing if the side has no use for TLS.
std::optional<tls::Files> TlsFilesOf(const Settings& settings, tls::Side side);

}  // namespace bulkhead::supervisor
