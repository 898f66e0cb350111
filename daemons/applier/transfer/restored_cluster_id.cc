#include "daemons/applier/transfer/restored_cluster_id.h"

#include <xxhash.h>

#include <algorithm>

#include "shared/etcd_files/schema.h"

namespace bulkhead::applier {

void RestoredClusterId::AddRow(std::string_view bucket, std::string_view key,
                               std::string_view value) {
  // etcdutl writes a bump as an empty row, and we do not. The revision is added for both.
  if (bucket == etcd_files::kKeyBucket && value.empty()) return;
  for (const std::string_view part : {bucket, key, value}) {
    hash_ = XXH3_64bits_withSeed(part.data(), part.size(), hash_);
  }
}

void RestoredClusterId::AddNumber(uint64_t number) {
  hash_ = XXH3_64bits_withSeed(&number, sizeof number, hash_);
}

uint64_t RestoredClusterId::Finish(uint64_t founders_id) const {
  return std::max<uint64_t>(XXH3_64bits_withSeed(&founders_id, sizeof founders_id, hash_), 1);
}

}  // namespace bulkhead::applier
