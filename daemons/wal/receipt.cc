#include "daemons/wal/receipt.h"

#include <xxhash.h>

#include "shared/base/status.h"

namespace bulkhead::wal {
namespace {

struct Receipt {
  uint64_t end = 0;
  uint64_t checksum = 0;
};

// The seed ties a receipt to one segment of one log.
uint64_t Checksum(const SegmentHeader& segment, uint64_t end) {
  return XXH3_64bits_withSeed(&end, sizeof end, segment.salt);
}

}  // namespace

absl::StatusOr<std::unique_ptr<File>> OpenReceiptFile(Directory& directory) {
  auto file = directory.Open(kReceiptName);
  if (absl::IsNotFound(file.status())) file = directory.Create(kReceiptName);
  RETURN_IF_ERROR(file.status());
  // Write once before mapping: a full or failing disk gives an error here, but SIGBUS in a mapped
  // write.
  RETURN_IF_ERROR((*file)->Write(0, std::string(sizeof(Receipt), '\0')));
  // A system call for each receipt would add about 3% to the CPU of a lone put.
  (*file)->MapForWriting(sizeof(Receipt));
  return file;
}

absl::Status WriteReceipt(File& file, const SegmentHeader& segment, uint64_t end) {
  const Receipt receipt{end, Checksum(segment, end)};
  return file.Write(0, {reinterpret_cast<const char*>(&receipt), sizeof receipt});
}

absl::StatusOr<uint64_t> ReadReceipt(Directory& directory, const SegmentHeader& segment) {
  const auto file = directory.Open(kReceiptName);
  if (absl::IsNotFound(file.status())) return 0;
  RETURN_IF_ERROR(file.status());
  const auto size = (*file)->Size();
  RETURN_IF_ERROR(size.status());
  Receipt receipt;
  if (*size < sizeof receipt) return 0;
  RETURN_IF_ERROR((*file)->Read(0, sizeof receipt, reinterpret_cast<char*>(&receipt)));
  return receipt.checksum == Checksum(segment, receipt.end) ? receipt.end : 0;
}

}  // namespace bulkhead::wal
