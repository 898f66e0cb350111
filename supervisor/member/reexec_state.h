#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "shared/base/fd.h"
#include "shared/base/time.h"
#include "shared/control/protocol.h"
#include "supervisor/process/program.h"

// The state that a supervisor passes to the next when it replaces itself by exec (a re-exec). The
// process stays the same, and so do its children, its blocked and pending signals, and the
// descriptors that are named here.
namespace bulkhead::supervisor {

// Raised when a field changes its meaning. Unknown fields are skipped.
inline constexpr uint32_t kReexecStateVersion = 1;

// The saved forms of a Program, a listener and a Slot. Each int is a descriptor, or -1.
struct KeptProgram {
  int file = -1;
  int copy = -1;
  std::string stamp;
};

struct KeptListener {
  control::ListenerKind kind{};
  int socket = -1;
  control::Schemes schemes{};
};

struct KeptSlot {
  ipc::Component component{};
  KeptProgram program;
  control::Build build;
  uint64_t restarts = 0;
  uint64_t crashes = 0;
  // The rest describe the slot's process, if it has one.
  int64_t pid = 0;
  uint64_t session = 0;
  int link = -1;
  Duration started_at{};
  bool ready = false;
};

struct ReexecState {
  uint32_t version = kReexecStateVersion;
  std::vector<int> descriptors;  // All that are named below.

  std::vector<std::string> command_line;
  std::string own_path;
  std::string process_name;
  KeptProgram previous;
  KeptProgram next;
  uint64_t restarts = 0;

  std::string config;    // Encoded.
  std::string settings;  // Settings::description of the settings in force.

  int data_lock = -1;
  int wal_lock = -1;
  int member_file_lock = -1;
  int log_file_lock = -1;
  int runtime_dir = -1;
  int operator_socket = -1;
  std::vector<KeptListener> listeners;
  std::vector<std::string> socket_files;
  std::map<std::string, int> shared_files;
  std::vector<KeptSlot> slots;
  // The last good contents of the TLS files, encoded, since the files may be bad by now.
  std::string client_tls;
  std::string peer_tls;

  // The operator's request whose last step is this re-exec.
  int caller = -1;
  bool is_reload = false;
  std::vector<std::string> notes;
  std::vector<std::string> errors;
  std::string previous_version;
};

// A ReexecState that is being saved, with the files that must stay open across the exec. It owns
// duplicates of their descriptors, so the originals may be closed.
class ReexecFiles {
 public:
  // Returns the number of a duplicate, to be stored in `state`. -1 stays -1.
  int Keep(int fd);
  KeptProgram Keep(const Program& program);
  // Writes `state` to a file in memory. Fails if that, or any Keep, did.
  absl::Status Seal();
  int file() const { return file_.get(); }

  ReexecState state;

 private:
  std::vector<Fd> kept_;
  Fd file_;
  absl::Status status_;
};

absl::StatusOr<ReexecState> ReadReexecState(int file);

// Duplicates a descriptor of a ReexecState. The original stays open, since the previous supervisor
// needs it if the new one fails.
Fd Inherit(int fd);
std::shared_ptr<const Program> Inherit(const KeptProgram& program);

}  // namespace bulkhead::supervisor
