#include "daemons/applier/transfer/store_stream.h"

#include <string>

#include "daemons/applier/transfer/snapshot_chunk.h"
#include "shared/base/wire.h"

namespace bulkhead::applier {
namespace {

using operationspb::StoreChunk;

class StoreStreamJob : public ReadJob {
 public:
  StoreStreamJob(const Progress& progress, const Header& header) : writer_(progress.applied_index) {
    header.AppendTo(fields_);
    wire::AppendBytes(fields_, StoreChunk::kPositionFieldNumber,
                      PositionOf(progress).SerializeAsString());
    wire::AppendNumber(fields_, StoreChunk::kStoreBytesFieldNumber, progress.logical_bytes);
  }

  std::optional<Output> Step(const View& view, Budget& budget) override {
    if (budget.is_inline()) return std::nullopt;  // Writes are waiting for this thread.
    std::string chunk;
    writer_.Next(view, kFormatVersion, chunk);
    budget.Exhaust();
    const bool last = writer_.finished();
    Output output{.kind = last ? ipc::Result::kResponse : ipc::Result::kMessage,
                  .bytes = fields_,
                  .last = last};
    wire::AppendBytes(output.bytes, StoreChunk::kChunkFieldNumber, chunk);
    return output;
  }

 private:
  ChunkWriter writer_;
  std::string fields_;  // That every message has.
};

}  // namespace

operationspb::Position PositionOf(const Progress& progress) {
  operationspb::Position position;
  position.set_index(progress.applied_index);
  position.set_term(progress.applied_term);
  position.set_revision(progress.revision);
  position.set_digest_scheme(kDigestScheme);
  position.set_digest_start(progress.digest.start_index);
  position.set_digest(progress.digest.value);
  return position;
}

std::unique_ptr<ReadJob> NewStoreStreamJob(const Progress& progress, const Header& header) {
  return std::make_unique<StoreStreamJob>(progress, header);
}

}  // namespace bulkhead::applier
