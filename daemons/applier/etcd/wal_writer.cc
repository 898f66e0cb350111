#include "daemons/applier/etcd/wal_writer.h"

#include <boost/endian/buffers.hpp>

#include "shared/etcd_files/checksums.h"

namespace bulkhead::applier {

using etcdfilepb::WalRecord;

EtcdWalWriter::EtcdWalWriter(std::ostream& out, const etcdfilepb::Metadata& metadata,
                             const etcdfilepb::SnapshotMark& snapshot)
    : out_(out) {
  Write(WalRecord::CRC_SEED, {});
  Write(WalRecord::METADATA, metadata.SerializeAsString());
  Write(WalRecord::SNAPSHOT_MARK, snapshot.SerializeAsString());
}

// A record is padded to eight bytes, and its length's top byte says by how many.
void EtcdWalWriter::Write(WalRecord::Type type, std::string data) {
  WalRecord record;
  record.set_type(type);
  record.set_crc(crc_ = etcd_files::ExtendCrc32c(crc_, data));
  record.set_data(std::move(data));
  const std::string bytes = record.SerializeAsString();
  const uint64_t padding = -bytes.size() % 8;
  const boost::endian::little_uint64_buf_t length(bytes.size() |
                                                  (padding == 0 ? 0 : (0x80 | padding) << 56));
  out_.write(reinterpret_cast<const char*>(length.data()), sizeof length);
  out_ << bytes << std::string(padding, 0);
}

}  // namespace bulkhead::applier
