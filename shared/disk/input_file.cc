#include "shared/disk/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace bulkhead::disk {

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info {};
  if (!fd.valid() || fstat(fd.get(), &info) != 0) return ErrnoError("cannot open " + path);
  if (!S_ISREG(info.st_mode)) return absl::InvalidArgumentError(path + " is not a regular file");
  return InputFile(path, std::move(fd), static_cast<uint64_t>(info.st_size));
}

absl::Status InputFile::Read(uint64_t offset, uint64_t size, std::string& out) const {
  const auto truncated = [&] {
    return absl::DataLossError(path_ + " is truncated: it ends before offset " +
                               std::to_string(offset + size));
  };
  if (offset > size_ || size > size_ - offset) return truncated();
  out.resize(size);
  for (uint64_t done = 0; done < size;) {
    const ssize_t got =
        pread(fd_.get(), out.data() + done, size - done, static_cast<off_t>(offset + done));
    if (got == 0) return truncated();
    if (got < 0 && errno != EINTR) return ErrnoError("cannot read " + path_);
    if (got > 0) done += static_cast<uint64_t>(got);
  }
  return absl::OkStatus();
}

}  // namespace bulkhead::disk
