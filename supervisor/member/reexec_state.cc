#include "supervisor/member/reexec_state.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/control/codec.h"

namespace bulkhead::control {

// The names of these fields are their keys in the saved state, so they must not change.

void Fields(supervisor::KeptProgram& value, auto&& visit) {
  CODEC_FIELD(file);
  CODEC_FIELD(copy);
  CODEC_FIELD(stamp);
}

void Fields(supervisor::KeptListener& value, auto&& visit) {
  CODEC_FIELD(kind);
  CODEC_FIELD(socket);
  CODEC_FIELD(schemes);
}

void Fields(supervisor::KeptSlot& value, auto&& visit) {
  CODEC_FIELD(component);
  CODEC_FIELD(program);
  CODEC_FIELD(build.version);
  CODEC_FIELD(build.program);
  CODEC_FIELD(build.formats);
  CODEC_FIELD(restarts);
  CODEC_FIELD(crashes);
  CODEC_FIELD(pid);
  CODEC_FIELD(session);
  CODEC_FIELD(link);
  CODEC_FIELD(started_at);
  CODEC_FIELD(ready);
}

void Fields(supervisor::ReexecState& value, auto&& visit) {
  CODEC_FIELD(version);
  CODEC_FIELD(descriptors);
  CODEC_FIELD(command_line);
  CODEC_FIELD(own_path);
  CODEC_FIELD(process_name);
  CODEC_FIELD(previous);
  CODEC_FIELD(next);
  CODEC_FIELD(restarts);
  CODEC_FIELD(config);
  CODEC_FIELD(settings);
  CODEC_FIELD(data_lock);
  CODEC_FIELD(wal_lock);
  CODEC_FIELD(member_file_lock);
  CODEC_FIELD(log_file_lock);
  CODEC_FIELD(runtime_dir);
  CODEC_FIELD(operator_socket);
  CODEC_FIELD(listeners);
  CODEC_FIELD(socket_files);
  CODEC_FIELD(shared_files);
  CODEC_FIELD(slots);
  CODEC_FIELD(client_tls);
  CODEC_FIELD(peer_tls);
  CODEC_FIELD(caller);
  CODEC_FIELD(is_reload);
  CODEC_FIELD(notes);
  CODEC_FIELD(errors);
  CODEC_FIELD(previous_version);
}

}  // namespace bulkhead::control

namespace bulkhead::supervisor {
namespace {

Fd Duplicate(int fd) { return Fd(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)); }

}  // namespace

int ReexecFiles::Keep(int fd) {
  if (fd < 0) return -1;
  const Fd& kept = kept_.emplace_back(Duplicate(fd));
  if (!kept.valid()) status_.Update(ErrnoError("cannot keep a descriptor"));
  return state.descriptors.emplace_back(kept.get());
}

KeptProgram ReexecFiles::Keep(const Program& program) {
  return {Keep(program.file()), Keep(program.copy()), program.stamp()};
}

absl::Status ReexecFiles::Seal() {
  RETURN_IF_ERROR(status_);
  const std::string bytes = control::Encode(state);
  file_.Reset(memfd_create("inheritance", MFD_CLOEXEC));
  if (!file_.valid() ||
      write(file_.get(), bytes.data(), bytes.size()) != static_cast<ssize_t>(bytes.size())) {
    return ErrnoError("cannot write the supervisor's state");
  }
  return absl::OkStatus();
}

absl::StatusOr<ReexecState> ReadReexecState(int file) {
  struct stat status {};
  std::string bytes(fstat(file, &status) == 0 ? status.st_size : 0, '\0');
  if (pread(file, bytes.data(), bytes.size(), 0) < 0)
    return ErrnoError("cannot read the supervisor's state");
  std::optional<ReexecState> state = control::Decode<ReexecState>(bytes);
  if (!state) return absl::DataLossError("the supervisor's state is malformed");
  if (state->version != kReexecStateVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it is incompatible: the supervisor's state is of version ", state->version,
                     " and it reads ", kReexecStateVersion));
  }
  return *std::move(state);
}

Fd Inherit(int fd) {
  if (fd < 0) return {};
  Fd own = Duplicate(fd);
  CHECK(own.valid());
  return own;
}

std::shared_ptr<const Program> Inherit(const KeptProgram& program) {
  return std::make_shared<const Program>(Inherit(program.file), Inherit(program.copy),
                                         program.stamp);
}

}  // namespace bulkhead::supervisor
