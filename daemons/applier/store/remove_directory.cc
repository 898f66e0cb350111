#include "daemons/applier/store/remove_directory.h"

#include <rocksdb/env.h>

#include <vector>

namespace bulkhead::applier {

void RemoveDirectory(rocksdb::Env& env, const std::string& path) {
  std::vector<std::string> names;
  env.GetChildren(path, &names).PermitUncheckedError();
  const std::string folder = path + "/";
  for (const std::string& name : names) env.DeleteFile(folder + name).PermitUncheckedError();
  env.DeleteDir(path).PermitUncheckedError();
}

}  // namespace bulkhead::applier
