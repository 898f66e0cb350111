#include "daemons/wal/posix_directory.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <span>

#include "shared/base/fd.h"

namespace bulkhead::wal {
namespace {

class PosixFile : public File {
 public:
  PosixFile(Fd fd, std::string path, Durability durability)
      : fd_(std::move(fd)), path_(std::move(path)), durability_(durability) {}
  ~PosixFile() override {
    if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
  }

  absl::StatusOr<uint64_t> Size() override {
    struct stat info {};
    if (fstat(fd_.get(), &info) != 0) return ErrnoError("stat " + path_);
    return info.st_size;
  }

  absl::Status Read(uint64_t offset, size_t size, char* out) override {
    for (size_t done = 0; done < size;) {
      const ssize_t count =
          pread(fd_.get(), out + done, size - done, static_cast<off_t>(offset + done));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return ErrnoError("read " + path_);
      if (count == 0) {
        return absl::OutOfRangeError(
            absl::StrCat("read ", path_, ": the file ends before offset ", offset + size));
      }
      done += count;
    }
    return absl::OkStatus();
  }

  absl::Status Write(uint64_t offset, std::string_view bytes) override {
    if (offset + bytes.size() <= mapped_.size()) {
      bytes.copy(mapped_.data() + offset, bytes.size());
      return absl::OkStatus();
    }
    while (!bytes.empty()) {
      const ssize_t count =
          pwrite(fd_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return ErrnoError("write " + path_);
      bytes.remove_prefix(count);
      offset += count;
    }
    return absl::OkStatus();
  }

  void MapForWriting(size_t size) override {
    if (!mapped_.empty()) return;
    void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get(), 0);
    if (memory != MAP_FAILED) mapped_ = {static_cast<char*>(memory), size};
  }

  absl::Status Truncate(uint64_t size) override {
    if (ftruncate(fd_.get(), static_cast<off_t>(size)) != 0) return ErrnoError("truncate " + path_);
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    if (durability_ == Durability::kUnsafe) return absl::OkStatus();
    if (fdatasync(fd_.get()) != 0) return ErrnoError("sync " + path_);
    return absl::OkStatus();
  }

 private:
  const Fd fd_;
  const std::string path_;
  const Durability durability_;
  std::span<char> mapped_;
};

class PosixDirectory : public Directory {
 public:
  PosixDirectory(Fd fd, std::string path, Durability durability)
      : fd_(std::move(fd)), path_(std::move(path)), durability_(durability) {}

  std::string PathOf(const std::string& name) const override { return path_ + "/" + name; }

  absl::StatusOr<std::vector<std::string>> List() override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path_, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error) return absl::ErrnoToStatus(error.value(), "list " + path_);
    return names;
  }

  absl::StatusOr<std::unique_ptr<File>> Create(const std::string& name) override {
    return OpenWith(name, O_CREAT | O_EXCL);
  }

  absl::StatusOr<std::unique_ptr<File>> Open(const std::string& name) override {
    return OpenWith(name, 0);
  }

  absl::Status Rename(const std::string& from, const std::string& to) override {
    if (renameat(fd_.get(), from.c_str(), fd_.get(), to.c_str()) != 0) {
      return ErrnoError("rename " + PathOf(from));
    }
    return absl::OkStatus();
  }

  absl::Status Remove(const std::string& name) override {
    if (unlinkat(fd_.get(), name.c_str(), 0) != 0) return ErrnoError("remove " + PathOf(name));
    return absl::OkStatus();
  }

  absl::Status Sync() override {
    if (durability_ == Durability::kUnsafe) return absl::OkStatus();
    if (fsync(fd_.get()) != 0) return ErrnoError("sync " + path_);
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<std::unique_ptr<File>> OpenWith(const std::string& name, int flags) {
    Fd fd(openat(fd_.get(), name.c_str(), flags | O_RDWR | O_CLOEXEC, 0600));
    if (!fd.valid()) return ErrnoError("open " + PathOf(name));
    return std::make_unique<PosixFile>(std::move(fd), PathOf(name), durability_);
  }

  const Fd fd_;
  const std::string path_;
  const Durability durability_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Directory>> OpenPosixDirectory(const std::string& path,
                                                              Durability durability) {
  Fd fd(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!fd.valid()) return ErrnoError("open " + path);
  return std::make_unique<PosixDirectory>(std::move(fd), path, durability);
}

}  // namespace bulkhead::wal
