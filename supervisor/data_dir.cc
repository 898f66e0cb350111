#include "supervisor/data_dir.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "shared/base/log.h"
#include "shared/base/random.h"
#include "shared/base/status.h"
#include "supervisor/flag_values.h"

namespace bulkhead::supervisor {
namespace {

namespace fs = std::filesystem;

constexpr int kLayoutVersion = 1;
constexpr const char* kLabelFile = "/bulkhead.json";
// The daemons of a supervisor that was just killed take a moment to die.
constexpr int kLockAttempts = 200;
constexpr auto kLockPause = std::chrono::milliseconds(10);

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts...));
}

Fd OpenDir(const std::string& path) {
  return Fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

// Does nothing if the lock is held already or the directory does not exist.
absl::Status Lock(const std::string& dir, Fd& lock) {
  if (lock.valid()) return absl::OkStatus();
  lock = OpenDir(dir);
  if (!lock.valid())
    return errno == ENOENT ? absl::OkStatus() : ErrnoError("cannot open " + Quote(dir));
  for (int attempt = 1; flock(lock.get(), LOCK_EX | LOCK_NB) != 0; ++attempt) {
    if (errno != EWOULDBLOCK) return ErrnoError("cannot lock " + Quote(dir));
    if (attempt == kLockAttempts)
      return Refuse(Quote(dir), " is locked: it is in use by another process");
    std::this_thread::sleep_for(kLockPause);
  }
  return absl::OkStatus();
}

absl::Status SyncDir(const std::string& path) {
  const Fd dir = OpenDir(path);
  if (!dir.valid() || fsync(dir.get()) != 0) return ErrnoError("cannot sync " + Quote(path));
  return absl::OkStatus();
}

// Private, and durable down from the first directory that existed.
absl::Status MakeDir(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeDir(path.parent_path()));
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST)
    return ErrnoError("cannot create " + Quote(path.string()));
  return SyncDir(path.parent_path());
}

// Empty if there is no such file.
std::string FindByExtension(const fs::path& dir, const char* extension) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(dir, ignored)) {
    if (entry.path().extension() == extension) return entry.path();
  }
  return {};
}

std::string FindEtcdFile(const fs::path& member_dir, const fs::path& wal_dir) {
  std::error_code ignored;
  if (fs::exists(member_dir / "snap/db", ignored)) return member_dir / "snap/db";
  for (std::string found :
       {FindByExtension(member_dir / "wal", ".wal"), FindByExtension(wal_dir, ".wal"),
        FindByExtension(member_dir / "snap", ".snap")}) {
    if (!found.empty()) return found;
  }
  return {};
}

}  // namespace

absl::Status DataDir::Inspect() {
  RETURN_IF_ERROR(LockExisting());
  if (const std::string file = FindEtcdFile(member_dir(), config_.wal_dir); !file.empty()) {
    return Refuse("the data directory holds etcd's files, such as ", Quote(file),
                  ", which this version cannot read; choose another directory");
  }
  is_new_ = FindByExtension(config_.wal_dir, ".seg").empty();
  return CheckLabels();
}

absl::Status DataDir::LockExisting() {
  RETURN_IF_ERROR(Lock(config_.data_dir, data_lock_));
  std::error_code ignored;
  if (fs::equivalent(config_.data_dir, config_.wal_dir, ignored)) return absl::OkStatus();
  return Lock(config_.wal_dir, wal_lock_);
}

absl::Status DataDir::CheckLabels() {
  const auto data = ReadLabel(member_dir());
  RETURN_IF_ERROR(data.status());
  const auto wal = ReadLabel(config_.wal_dir);
  RETURN_IF_ERROR(wal.status());
  label_ = *data;
  const std::string data_dir = Quote(config_.data_dir);
  const std::string wal_dir = Quote(config_.wal_dir);
  if (!label_) {
    if (is_new_) return absl::OkStatus();
    return Refuse("the log in ", wal_dir, " belongs to another member, or its data directory ",
                  data_dir, " is not mounted");
  }
  if (label_->name != config_.name && !config_.force_new_cluster) {
    return Refuse("data directory ", data_dir, " belongs to another member, ", Quote(label_->name),
                  ", not to --name ", Quote(config_.name), ", according to ",
                  Quote(member_dir() + kLabelFile));
  }
  if (!wal->has_value()) {
    return Refuse("data directory ", data_dir, " is in use but its log is not in ", wal_dir,
                  "; is --wal-dir right, and mounted?");
  }
  if ((*wal)->instance != label_->instance) {
    return Refuse("--wal-dir ", wal_dir, " belongs to another member, ", Quote((*wal)->name),
                  ", or one of ", Quote(config_.wal_dir + kLabelFile), " and ",
                  Quote(member_dir() + kLabelFile), " is damaged");
  }
  return absl::OkStatus();
}

absl::Status DataDir::Prepare() {
  RETURN_IF_ERROR(MakeDir(config_.data_dir));
  RETURN_IF_ERROR(MakeDir(config_.wal_dir));
  RETURN_IF_ERROR(Inspect());  // Again, now that there is something to lock.
  RETURN_IF_ERROR(MakeDir(config_.store_dir));
  if (!label_ || label_->name != config_.name) {
    label_ = Label{config_.name, label_ ? label_->instance : log::Hex(RandomId())};
    // The log's first: a labelled data directory insists on it.
    RETURN_IF_ERROR(WriteLabel(config_.wal_dir, *label_));
    RETURN_IF_ERROR(WriteLabel(member_dir(), *label_));
  }
  const std::string runtime = config_.data_dir + "/run";
  RETURN_IF_ERROR(MakeDir(runtime));
  runtime_dir_ = OpenDir(runtime);
  if (!runtime_dir_.valid() || fchmod(runtime_dir_.get(), 0700) != 0)
    return ErrnoError("cannot use " + Quote(runtime));
  return absl::OkStatus();
}

std::vector<int> DataDir::locks() const {
  std::vector<int> fds = {data_lock_.get()};
  if (wal_lock_.valid()) fds.push_back(wal_lock_.get());
  return fds;
}

absl::StatusOr<std::optional<DataDir::Label>> DataDir::ReadLabel(const std::string& dir) {
  const std::string path = dir + kLabelFile;
  std::ifstream file(path);
  if (!file && errno == ENOENT) return std::nullopt;
  if (!file) return ErrnoError("cannot read " + Quote(path));
  try {
    const auto json = nlohmann::json::parse(file);
    if (const int version = json.at("version"); version != kLayoutVersion) {
      return Refuse(Quote(path), " is of layout version ", version,
                    ", which needs a newer Bulkhead");
    }
    return Label{json.at("name"), json.at("instance")};
  } catch (const std::exception& error) {
    return Refuse(Quote(path), " is damaged: ", error.what());
  }
}

absl::Status DataDir::WriteLabel(const std::string& dir, const Label& label) {
  const nlohmann::json json = {
      {"version", kLayoutVersion}, {"name", label.name}, {"instance", label.instance}};
  const std::string text = json.dump() + "\n";
  const std::string path = dir + kLabelFile;
  const std::string draft = path + ".new";
  const Fd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600));
  if (!file.valid() ||
      write(file.get(), text.data(), text.size()) != static_cast<ssize_t>(text.size()) ||
      fsync(file.get()) != 0 || rename(draft.c_str(), path.c_str()) != 0) {
    return ErrnoError("cannot write " + Quote(path));
  }
  return SyncDir(dir);
}

}  // namespace bulkhead::supervisor
