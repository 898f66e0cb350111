#include "shared/archive/record_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <unistd.h>

#include <boost/endian/conversion.hpp>

#include "shared/api/parse.h"
#include "shared/base/check.h"
#include "shared/base/status.h"
#include "shared/disk/paths.h"
#include "shared/etcd_files/checksums.h"

namespace bulkhead::archive {
namespace {

constexpr std::string_view kMagic = "BHAR";
constexpr size_t kWord = 4;
constexpr size_t kFileHeadBytes = 2 * kWord;
constexpr size_t kFrameHeadBytes = 2 * kWord;
constexpr size_t kFramingBytes = kFrameHeadBytes + kWord;
// Above the largest entry that a member takes from another.
constexpr uint32_t kRecordBytesMax = 256 << 20;

void Store(uint32_t number, char* at) {
  boost::endian::store_big_u32(reinterpret_cast<unsigned char*>(at), number);
}

uint32_t Load(const char* at) {
  return boost::endian::load_big_u32(reinterpret_cast<const unsigned char*>(at));
}

uint32_t ChecksumOf(std::string_view frame) {
  return etcd_files::ExtendCrc32c(etcd_files::ExtendCrc32c(0, frame.substr(0, kWord)),
                                  frame.substr(kFrameHeadBytes, frame.size() - kFramingBytes));
}

}  // namespace

absl::StatusOr<RecordWriter> RecordWriter::Open(const std::string& path, uint64_t size) {
  Fd file(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!file.valid() || ftruncate(file.get(), static_cast<off_t>(size)) != 0)
    return ErrnoError("cannot write " + disk::Show(path));
  if (size != 0) return RecordWriter(path, std::move(file), size);
  std::string head(kMagic);
  head.resize(kFileHeadBytes);
  Store(kFormatVersion, &head[kWord]);
  RETURN_IF_ERROR(WriteWhole(file.get(), head, disk::Show(path)));
  return RecordWriter(path, std::move(file), head.size());
}

absl::Status RecordWriter::Add(const archivepb::Record& record) {
  frame_.resize(kFrameHeadBytes);
  CHECK(record.AppendToString(&frame_));
  const auto size = static_cast<uint32_t>(frame_.size() - kFrameHeadBytes);
  frame_.resize(size + kFramingBytes);
  Store(size, frame_.data());
  Store(size, &frame_[kFrameHeadBytes + size]);
  Store(ChecksumOf(frame_), &frame_[kWord]);
  size_ += frame_.size();
  return WriteWhole(file_.get(), frame_, disk::Show(path_));
}

absl::Status RecordWriter::Sync() const {
  if (fdatasync(file_.get()) == 0) return absl::OkStatus();
  return ErrnoError("cannot sync " + disk::Show(path_));
}

RecordReader::RecordReader(disk::InputFile file)
    : file_(std::move(file)), offset_(kFileHeadBytes) {}

absl::StatusOr<RecordReader> RecordReader::Open(const std::string& path) {
  absl::StatusOr<disk::InputFile> file = disk::InputFile::Open(path);
  RETURN_IF_ERROR(file.status());
  std::string head;
  if (file->size() >= kFileHeadBytes) RETURN_IF_ERROR(file->Read(0, kFileHeadBytes, head));
  if (!head.starts_with(kMagic) || Load(&head[kWord]) == 0)
    return absl::DataLossError(disk::Show(path) + " is damaged: it is no file of an archive");
  if (const uint32_t version = Load(&head[kWord]); version > kFormatVersion) {
    return absl::FailedPreconditionError(absl::StrCat(disk::Show(path), " has format ", version,
                                                      ", and this release reads only up to ",
                                                      kFormatVersion));
  }
  return RecordReader(*std::move(file));
}

absl::Status RecordReader::Next(archivepb::Record& record) {
  RETURN_IF_ERROR(ReadAt(offset_, record));
  offset_ += buffer_.size();
  return absl::OkStatus();
}

absl::Status RecordReader::Last(archivepb::Record& record) {
  RETURN_IF_ERROR(file_.Read(size() - kWord, kWord, buffer_));
  const uint64_t frame_bytes = uint64_t{Load(buffer_.data())} + kFramingBytes;
  if (frame_bytes <= size() - kFileHeadBytes && ReadAt(size() - frame_bytes, record).ok() &&
      buffer_.size() == frame_bytes) {
    return absl::OkStatus();
  }
  return absl::DataLossError(disk::Show(path()) + " is damaged: it is cut short, or ends wrongly");
}

absl::Status RecordReader::ReadAt(uint64_t offset, archivepb::Record& record) {
  if (size() - offset < kFramingBytes) return Damaged("it is cut short");
  RETURN_IF_ERROR(file_.Read(offset, kWord, buffer_));
  const uint32_t bytes = Load(buffer_.data());
  if (bytes > kRecordBytesMax || bytes > size() - offset - kFramingBytes)
    return Damaged("a record runs past the file's end");
  RETURN_IF_ERROR(file_.Read(offset, bytes + kFramingBytes, buffer_));
  if (Load(&buffer_[kWord]) != ChecksumOf(buffer_) ||
      Load(&buffer_[kFrameHeadBytes + bytes]) != bytes) {
    return Damaged("a record fails its checksum");
  }
  if (!ParseMessage(std::string_view(buffer_).substr(kFrameHeadBytes, bytes), record))
    return Damaged("a record is malformed");
  return absl::OkStatus();
}

absl::Status RecordReader::Damaged(const std::string& what) const {
  return absl::DataLossError(
      absl::StrCat(disk::Show(path()), " is damaged near offset ", offset_, ": ", what));
}

}  // namespace bulkhead::archive
