#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "shared/control/daemon.h"
#include "supervisor/member/reexec_state.h"
#include "supervisor/settings/settings.h"

namespace bulkhead::supervisor {

// The member's listening sockets. Holding them here keeps a port open while its daemon restarts.
class Listeners {
 public:
  Listeners() = default;
  Listeners(const Listeners&) = delete;
  Listeners& operator=(const Listeners&) = delete;
  // Removes the files of unix sockets.
  ~Listeners();

  // An error names the flag and the URL.
  absl::Status Open(const Settings& settings);
  // For the supervisor's exec. Call Restore instead of Open.
  void Save(ReexecFiles& reexec) const;
  void Restore(const ReexecState& state);
  // Keeps the destructor from removing those files, which the next supervisor needs.
  void KeepFiles() { socket_files_.clear(); }

  const std::vector<control::Listener>& all() const { return listeners_; }

 private:
  absl::StatusOr<Fd> Listen(const Url& url, bool reuse_port);

  std::vector<control::Listener> listeners_;
  std::vector<std::string> socket_files_;
};

}  // namespace bulkhead::supervisor
