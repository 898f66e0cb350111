#include "tests/support/disk_faults/recorder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <iomanip>

namespace bulkhead::disk_faults {
namespace {

namespace fs = std::filesystem;

std::string PathOfFd(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

// 0 if there is no such file.
ino_t InodeOf(const std::string& path) {
  struct stat facts {};
  return stat(path.c_str(), &facts) == 0 ? facts.st_ino : 0;
}

}  // namespace

void Recorder::WillWrite(int fd, Extent extent) const {
  std::ofstream(RecordPath(control_, InodeOf(PathOfFd(fd)), kUnsynced), std::ios::app)
      .write(reinterpret_cast<const char*>(&extent), sizeof extent);
}

void Recorder::Sync(int fd) const {
  const std::string path = PathOfFd(fd);
  const ino_t inode = InodeOf(path);
  if (fs::is_directory(path)) {
    SyncDirectory(path, inode);
  } else {
    SyncFile(path, inode);
  }
}

void Recorder::FailSync(int fd) const {
  const std::string path = PathOfFd(fd);
  if (!fs::is_directory(path)) unlink(RecordPath(control_, InodeOf(path), kUnsynced).c_str());
}

void Recorder::SyncFile(const std::string& path, ino_t inode) const {
  const std::string synced_path = RecordPath(control_, inode, kSynced);
  const std::string unsynced_path = RecordPath(control_, inode, kUnsynced);
  std::ofstream(synced_path, std::ios::app).close();
  std::ofstream synced(synced_path, std::ios::in);
  std::ifstream file(path);
  std::ifstream extents(unsynced_path);
  std::string bytes;
  for (Extent extent{}; extents.read(reinterpret_cast<char*>(&extent), sizeof extent);) {
    bytes.resize(extent.size);
    file.clear();
    file.seekg(static_cast<off_t>(extent.offset)).read(bytes.data(), std::ssize(bytes));
    synced.seekp(static_cast<off_t>(extent.offset)).write(bytes.data(), file.gcount());
  }
  synced.close();
  fs::resize_file(synced_path, fs::file_size(path));
  unlink(unsynced_path.c_str());
}

void Recorder::SyncDirectory(const std::string& path, ino_t inode) const {
  const std::string synced_path = RecordPath(control_, inode, kSynced);
  std::ofstream draft(synced_path + ".new");
  for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
    if (!entry.is_regular_file() && !entry.is_directory()) continue;
    draft << InodeOf(entry.path()) << ' ' << entry.path().filename() << '\n';
  }
  draft.close();
  // In this order, or a kill could leave old changes to be replayed over the new entries.
  unlink(RecordPath(control_, inode, kUnsynced).c_str());
  fs::rename(synced_path + ".new", synced_path);
}

void Recorder::Created(const fs::path& path) const { NoteChange(path, InodeOf(path), ""); }

void Recorder::Renamed(const fs::path& from, const fs::path& to) const {
  NoteChange(to, InodeOf(to), from.filename());
}

void Recorder::Keep(const fs::path& file) const {
  std::error_code no_such_file;
  fs::create_hard_link(file, RecordPath(control_, InodeOf(file), kRemoved), no_such_file);
}

int Recorder::Remove(const fs::path& path) const {
  if (fs::is_directory(path) && !fs::is_empty(path)) {
    errno = ENOTEMPTY;
    return -1;
  }
  if (rename(path.c_str(), RecordPath(control_, InodeOf(path), kRemoved).c_str()) != 0) return -1;
  NoteChange(path, 0, "");
  return 0;
}

void Recorder::NoteChange(const fs::path& path, ino_t inode, const std::string& old_name) const {
  std::ofstream(RecordPath(control_, InodeOf(path.parent_path()), kUnsynced), std::ios::app)
      << inode << ' ' << path.filename() << ' ' << std::quoted(old_name) << '\n';
}

}  // namespace bulkhead::disk_faults
