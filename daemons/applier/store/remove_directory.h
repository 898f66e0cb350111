#pragma once

#include <string>

namespace rocksdb {
class Env;
}

namespace bulkhead::applier {

// Removes a folder of plain files. Errors are ignored, since the next start tries again.
void RemoveDirectory(rocksdb::Env& env, const std::string& path);

}  // namespace bulkhead::applier
